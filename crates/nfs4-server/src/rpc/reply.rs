//! A record on its way out.

use nfs4_export::Spliced;
use nfs4_wire::record::{self, MARK_SIZE};
use nfs4_wire::{Encode, Segments, Writer};

pub(crate) struct Reply {
    pub(super) head: Writer,
    /// Spliced file data. Its length is the last word of `head`.
    pub(super) tail: Option<Spliced>,
}

impl Reply {
    /// `head` comes from [`record::begin`].
    pub(crate) fn new(mut head: Writer, tail: Option<Spliced>) -> Self {
        let spliced = tail.as_ref().map_or(0, Spliced::remaining);
        let length = head.position() - MARK_SIZE + spliced.next_multiple_of(4);
        head.patch_u32(0, record::mark(length));
        Self { head, tail }
    }

    /// `head` holds whole records.
    pub(super) fn gathered(head: Writer) -> Self {
        Self { head, tail: None }
    }

    pub(super) fn len(&self) -> usize {
        self.head.position() + self.tail.as_ref().map_or(0, Spliced::remaining)
    }
}

impl From<Segments> for Reply {
    fn from(segments: Segments) -> Self {
        let mut head = Writer::new();
        segments.iter().for_each(|piece| head.append(piece));
        Self::gathered(head)
    }
}

/// The record of a whole call or reply.
pub(crate) fn record_of(header: &impl Encode, body: &impl Encode) -> Segments {
    let mut writer = record::begin();
    writer.put(header);
    writer.put(body);
    record::finish(writer)
}
