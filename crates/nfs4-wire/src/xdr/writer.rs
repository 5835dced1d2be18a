use std::io;

use bytes::Bytes;
use smallvec::SmallVec;
use xdr_codec::Pack;

use super::Encode;

/// The pieces of one message, in order, for a vectored write. None is empty.
pub type Segments = SmallVec<[Bytes; 3]>;

/// Below this size a copy costs less than a segment of its own.
const COPY_LIMIT: usize = 2048;

/// Builds a message: small items in one growing buffer, large payloads by reference.
///
/// Positions count every byte of the message, payloads included.
#[derive(Debug, Clone, Default)]
pub struct Writer {
    buffer: Vec<u8>,
    payloads: Vec<Payload>,
    payload_bytes: usize,
}

#[derive(Debug, Clone)]
struct Payload {
    /// How much of the buffer comes before this payload.
    buffer_offset: usize,
    bytes: Bytes,
}

impl Writer {
    pub fn new() -> Self {
        Self::default()
    }

    #[inline]
    pub fn with_capacity(capacity: usize) -> Self {
        Self {
            buffer: Vec::with_capacity(capacity),
            ..Self::default()
        }
    }

    /// The length of the message so far.
    #[inline]
    pub fn position(&self) -> usize {
        self.buffer.len() + self.payload_bytes
    }

    #[inline]
    pub fn put<T: Encode + ?Sized>(&mut self, value: &T) {
        value.encode(self);
    }

    /// Copies a variable-length opaque or string.
    #[inline]
    pub fn put_opaque(&mut self, bytes: &[u8]) {
        self.put_length(bytes.len());
        self.put_fixed(bytes);
    }

    /// Copies a fixed-length opaque: padded, but with no length.
    #[inline]
    pub fn put_fixed(&mut self, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.buffer.extend_from_slice(bytes);
            self.pad(bytes.len());
        }
    }

    /// Writes a variable-length opaque, without a copy if it is large.
    #[inline]
    pub fn put_payload(&mut self, bytes: &Bytes) {
        self.put_length(bytes.len());
        self.append(bytes);
        self.pad(bytes.len());
    }

    /// Appends bytes that are already encoded, without a copy if they are large.
    #[inline]
    pub fn append(&mut self, bytes: &Bytes) {
        if bytes.len() < COPY_LIMIT {
            self.buffer.extend_from_slice(bytes);
        } else {
            self.payload_bytes += bytes.len();
            self.payloads.push(Payload {
                buffer_offset: self.buffer.len(),
                bytes: bytes.clone(),
            });
        }
    }

    /// Appends another message. Its payloads are not copied.
    #[inline]
    pub fn append_message(&mut self, other: Self) {
        let start = self.buffer.len();
        self.buffer.extend_from_slice(&other.buffer);
        if !other.payloads.is_empty() {
            self.payload_bytes += other.payload_bytes;
            let moved = other.payloads.into_iter().map(|payload| Payload {
                buffer_offset: start + payload.buffer_offset,
                ..payload
            });
            self.payloads.extend(moved);
        }
    }

    /// Writes a zero for [`patch_u32`](Self::patch_u32) to replace, and returns its position.
    #[inline]
    pub fn placeholder(&mut self) -> usize {
        let position = self.position();
        self.put(&0u32);
        position
    }

    /// Replaces the `u32` that was written at `position`.
    ///
    /// # Panics
    /// If those four bytes are beyond the end, or part of a payload held by reference.
    #[inline]
    pub fn patch_u32(&mut self, position: usize, value: u32) {
        let mut offset = position;
        for payload in &self.payloads {
            if offset + 4 <= payload.buffer_offset {
                break;
            }
            assert!(
                offset >= payload.buffer_offset + payload.bytes.len(),
                "position {position} is inside a payload"
            );
            offset -= payload.bytes.len();
        }
        self.buffer[offset..offset + 4].copy_from_slice(&value.to_be_bytes());
    }

    /// Drops everything from `position` on.
    pub fn truncate(&mut self, position: usize) {
        while let Some(last) = self.payloads.last_mut() {
            let earlier_bytes = self.payload_bytes - last.bytes.len();
            let start = last.buffer_offset + earlier_bytes;
            if position > start {
                last.bytes.truncate(position - start);
                self.payload_bytes = earlier_bytes + last.bytes.len();
                break;
            }
            self.payloads.pop();
            self.payload_bytes = earlier_bytes;
        }
        self.buffer.truncate(position - self.payload_bytes);
    }

    /// A copy of everything from `position` on that shares no memory, as a reply cache needs.
    pub fn copy_from(&self, position: usize) -> Bytes {
        if self.payloads.is_empty() {
            return Bytes::copy_from_slice(self.buffer.get(position..).unwrap_or_default());
        }
        let mut copy = Vec::with_capacity(self.position().saturating_sub(position));
        let mut to_skip = position;
        let mut take = |piece: &[u8]| {
            let skipped = to_skip.min(piece.len());
            to_skip -= skipped;
            copy.extend_from_slice(&piece[skipped..]);
        };
        let mut offset = 0;
        for payload in &self.payloads {
            take(&self.buffer[offset..payload.buffer_offset]);
            take(&payload.bytes);
            offset = payload.buffer_offset;
        }
        take(&self.buffer[offset..]);
        copy.into()
    }

    /// The message in pieces, with no copy.
    pub fn finish(self) -> Segments {
        let mut rest = Bytes::from(self.buffer);
        let mut segments = Segments::new();
        let mut offset = 0;
        for payload in self.payloads {
            if payload.buffer_offset > offset {
                segments.push(rest.split_to(payload.buffer_offset - offset));
                offset = payload.buffer_offset;
            }
            segments.push(payload.bytes);
        }
        if !rest.is_empty() {
            segments.push(rest);
        }
        segments
    }

    /// The message in one piece, which costs a copy if it holds payloads.
    pub fn into_bytes(self) -> Bytes {
        if self.payloads.is_empty() {
            self.buffer.into()
        } else {
            self.copy_from(0)
        }
    }

    #[inline]
    pub(crate) fn put_length(&mut self, len: usize) {
        self.put(&u32::try_from(len).expect("an XDR length fits in 32 bits"));
    }

    #[inline]
    pub(super) fn scalar<T: Pack<Self>>(&mut self, value: &T) {
        value.pack(self).expect("writing to memory cannot fail");
    }

    #[inline]
    fn pad(&mut self, len: usize) {
        // A whole word is one store, where a part of one would be a call to `memcpy`.
        if !len.is_multiple_of(4) {
            self.buffer.extend_from_slice(&[0; 4]);
            self.buffer.truncate(self.buffer.len() - len % 4);
        }
    }
}

impl io::Write for Writer {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.buffer.extend_from_slice(bytes);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
