//! A record on its way out.

use bytes::Bytes;
use nfs4_export::Spliced;
use nfs4_wire::record::{self, MARK_SIZE};
use nfs4_wire::{Encode, Segments, Writer};

pub(crate) struct Reply {
    pub(super) head: Segments,
    /// Spliced file data. Its length is the last word of `head`.
    tail: Option<Spliced>,
}

pub(super) enum Segment {
    Memory(Bytes),
    Pipe(Spliced),
}

impl Reply {
    /// `head` comes from [`record::begin`].
    pub(crate) fn new(mut head: Writer, tail: Option<Spliced>) -> Self {
        let spliced = tail.as_ref().map_or(0, Spliced::remaining);
        let length = head.position() - MARK_SIZE + spliced.next_multiple_of(4);
        head.patch_u32(0, record::mark(length));
        let head = head.finish();
        Self { head, tail }
    }

    pub(super) fn len(&self) -> usize {
        let spliced = self.tail.as_ref().map_or(0, Spliced::remaining);
        self.head.iter().map(Bytes::len).sum::<usize>() + spliced
    }

    pub(super) fn into_segments(self) -> impl Iterator<Item = Segment> {
        let tail = self.tail.into_iter().flat_map(|tail| {
            let padding = Bytes::from_static(&[0; 3][..tail.remaining().wrapping_neg() % 4]);
            [Segment::Pipe(tail), Segment::Memory(padding)]
        });
        self.head.into_iter().map(Segment::Memory).chain(tail)
    }
}

impl From<Segments> for Reply {
    fn from(head: Segments) -> Self {
        Self { head, tail: None }
    }
}

impl Segment {
    pub(super) fn remaining(&self) -> usize {
        match self {
            Self::Memory(bytes) => bytes.len(),
            Self::Pipe(spliced) => spliced.remaining(),
        }
    }
}

/// The record of a whole call or reply.
pub(crate) fn record_of(header: &impl Encode, body: &impl Encode) -> Segments {
    let mut writer = record::begin();
    writer.put(header);
    writer.put(body);
    record::finish(writer)
}
