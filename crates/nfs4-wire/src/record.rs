//! Record marking: how RPC messages are delimited on a byte stream (RFC 5531 section 11).

use bytes::{Buf, Bytes, BytesMut};

use crate::{Segments, Writer};

/// The size of the mark that starts each fragment.
pub const MARK_SIZE: usize = 4;

const LAST_FRAGMENT: u32 = 1 << 31;

/// The peer announced more than the limit. The stream cannot be followed further.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("a record of at least {size} bytes exceeds the limit of {limit}")]
pub struct RecordTooLarge {
    pub size: usize,
    pub limit: usize,
}

/// Cuts records out of a receive buffer. Its memory follows the bytes received, not those announced.
#[derive(Debug)]
pub struct RecordDecoder {
    limit: usize,
    earlier_fragments: BytesMut,
    missing: usize,
}

impl RecordDecoder {
    /// A decoder for records of at most `limit` bytes, not counting marks.
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            earlier_fragments: BytesMut::new(),
            missing: MARK_SIZE,
        }
    }

    /// Takes the next record off the front of `input`, or returns `None` until more has arrived.
    /// A record of one fragment is not copied.
    pub fn decode(&mut self, input: &mut BytesMut) -> Result<Option<Bytes>, RecordTooLarge> {
        while let Some(mark) = input.first_chunk() {
            let mark = u32::from_be_bytes(*mark);
            let len = (mark & !LAST_FRAGMENT) as usize;
            let size = self.earlier_fragments.len().saturating_add(len);
            if size > self.limit {
                return Err(RecordTooLarge {
                    size,
                    limit: self.limit,
                });
            }
            if input.len() < MARK_SIZE + len {
                self.missing = MARK_SIZE + len - input.len();
                return Ok(None);
            }
            input.advance(MARK_SIZE);
            let is_last = mark & LAST_FRAGMENT != 0;
            if is_last && self.earlier_fragments.is_empty() {
                return Ok(Some(input.split_to(len).freeze()));
            }
            self.earlier_fragments.extend_from_slice(&input[..len]);
            input.advance(len);
            if is_last {
                return Ok(Some(std::mem::take(&mut self.earlier_fragments).freeze()));
            }
        }
        self.missing = MARK_SIZE - input.len();
        Ok(None)
    }

    /// Whether the decoder holds the first fragments of an incomplete record.
    pub fn has_fragments(&self) -> bool {
        !self.earlier_fragments.is_empty()
    }

    /// After [`decode`](Self::decode) returned `None`: how many more bytes the unfinished mark or
    /// fragment needs. This is the peer's claim, within the limit.
    pub fn missing(&self) -> usize {
        self.missing
    }
}

/// The record at the front of `input`, without its mark, if it is whole and has one fragment.
#[inline]
pub fn first_whole(input: &[u8]) -> Option<&[u8]> {
    let (mark, rest) = input.split_first_chunk()?;
    rest.get(..u32::from_be_bytes(*mark).checked_sub(LAST_FRAGMENT)? as usize)
}

/// The mark for a record sent as one fragment of `len` bytes.
///
/// # Panics
/// If `len` is 2 GiB or more.
#[inline]
pub fn mark(len: usize) -> u32 {
    assert!(
        len < LAST_FRAGMENT as usize,
        "a fragment of {len} bytes cannot be marked"
    );
    LAST_FRAGMENT | len as u32
}

/// A writer that starts with room for a mark. Its positions include those [`MARK_SIZE`] bytes.
#[inline]
pub fn begin() -> Writer {
    // Most messages fit, so the buffer is allocated once.
    let mut writer = Writer::with_capacity(512);
    writer.placeholder();
    writer
}

/// Fills in the mark of a writer that came from [`begin`].
pub fn finish(mut writer: Writer) -> Segments {
    writer.patch_u32(0, mark(writer.position() - MARK_SIZE));
    writer.finish()
}
