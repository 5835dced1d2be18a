//! The reply to a COMPOUND.

use bytes::Bytes;
use derive_more::{Deref, DerefMut};
use nfs4_export::Spliced;
use nfs4_wire::rpc::ReplyHeader;
use nfs4_wire::{Status, Writer, record};

use crate::rpc::Reply;

/// An operation appends the body of its result through the [`Writer`].
#[derive(Deref, DerefMut)]
pub(crate) struct CompoundReply {
    #[deref]
    #[deref_mut]
    writer: Writer,
    status_at: usize,
    count_at: usize,
    /// The data of a last READ, which follows the reply.
    spliced: Option<Spliced>,
}

impl CompoundReply {
    #[inline]
    pub(crate) fn new(xid: u32, tag: &[u8]) -> Self {
        let mut writer = record::begin();
        writer.put(&ReplyHeader::success(xid));
        let status_at = writer.placeholder();
        writer.put_opaque(tag);
        Self {
            status_at,
            count_at: writer.placeholder(),
            writer,
            spliced: None,
        }
    }

    /// Appends an opaque whose bytes are in a pipe. Nothing may follow it.
    pub(crate) fn put_spliced(&mut self, spliced: Spliced) {
        self.writer.put(&(spliced.remaining() as u32));
        self.spliced = Some(spliced);
    }

    pub(crate) fn first_result_position(&self) -> usize {
        self.count_at + size_of::<u32>()
    }

    pub(crate) fn set_result_count(&mut self, count: u32) {
        self.writer.patch_u32(self.count_at, count);
    }

    /// The results with their count, as a slot caches them.
    pub(super) fn copy_results(&mut self) -> Bytes {
        self.writer.copy_from(self.count_at)
    }

    pub(super) fn replace_results(&mut self, results: &Bytes) {
        self.writer.truncate(self.count_at);
        self.writer.append(results);
    }

    pub(crate) fn finish(&mut self, status: Status) -> Reply {
        self.writer.patch_u32(self.status_at, status.0);
        Reply::new(std::mem::take(&mut self.writer), self.spliced.take())
    }
}
