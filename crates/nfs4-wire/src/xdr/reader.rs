use std::io;

use bytes::Bytes;
use xdr_codec::Unpack;

use super::{Decode, DecodeError};

/// A cursor over one record, which never reads or allocates beyond the bytes that it holds.
///
/// A clone is cheap, and serves to look ahead.
#[derive(Debug, Clone)]
pub struct Reader {
    record: Bytes,
    position: usize,
}

impl Reader {
    #[inline]
    pub fn new(record: Bytes) -> Self {
        Self {
            record,
            position: 0,
        }
    }

    /// The whole record, including what has been read.
    #[inline]
    pub fn record(&self) -> &Bytes {
        &self.record
    }

    #[inline]
    pub fn position(&self) -> usize {
        self.position
    }

    #[inline]
    pub fn remaining(&self) -> usize {
        self.record.len() - self.position
    }

    /// The bytes that have not been read.
    pub fn rest(&self) -> Bytes {
        self.record.slice(self.position..)
    }

    pub fn expect_end(&self) -> Result<(), DecodeError> {
        match self.remaining() {
            0 => Ok(()),
            _ => Err(DecodeError::TrailingBytes),
        }
    }

    /// Decodes the next value. After an error the position is unspecified.
    #[inline]
    pub fn get<T: Decode>(&mut self) -> Result<T, DecodeError> {
        T::decode(self)
    }

    /// A variable-length opaque of at most `max` bytes, as a slice of the record.
    #[inline]
    pub fn opaque(&mut self, max: usize) -> Result<Bytes, DecodeError> {
        let len = self.length(max)?;
        if len == 0 {
            return Ok(Bytes::new());
        }
        let start = self.skip_padded(len)?;
        Ok(self.record.slice(start..start + len))
    }

    /// Decodes a value from the start of an opaque of at most `max` bytes, and skips the rest of it.
    #[inline]
    pub(crate) fn inside_opaque<T: Decode>(&mut self, max: usize) -> Result<T, DecodeError> {
        let len = self.length(max)?;
        let start = self.skip_padded(len)?;
        let end = std::mem::replace(&mut self.position, start);
        let value = self.get()?;
        match std::mem::replace(&mut self.position, end) <= start + len {
            true => Ok(value),
            false => Err(DecodeError::Truncated),
        }
    }

    #[inline]
    pub(crate) fn fixed<const N: usize>(&mut self) -> Result<[u8; N], DecodeError> {
        let start = self.skip_padded(N)?;
        let mut array = [0; N];
        array.copy_from_slice(&self.record[start..start + N]);
        Ok(array)
    }

    /// The length of an opaque or an array. Every element takes at least one byte.
    #[inline]
    pub(crate) fn length(&mut self, max: usize) -> Result<usize, DecodeError> {
        match self.get::<u32>()? as usize {
            len if len > max => Err(DecodeError::TooLong),
            len if len > self.remaining() => Err(DecodeError::Truncated),
            len => Ok(len),
        }
    }

    /// An integer, whose encoding is as wide as its type.
    #[inline]
    pub(super) fn scalar<T: Unpack<Self>>(&mut self) -> Result<T, DecodeError> {
        // Checked first, so that a peer cannot make xdr-codec capture a backtrace for its error.
        if self.remaining() < size_of::<T>() {
            return Err(DecodeError::Truncated);
        }
        match T::unpack(self) {
            Ok((value, _)) => Ok(value),
            Err(_) => Err(DecodeError::Truncated),
        }
    }

    /// Moves past `len` bytes and their padding, and returns where they start.
    #[inline]
    fn skip_padded(&mut self, len: usize) -> Result<usize, DecodeError> {
        let padded = len.next_multiple_of(4);
        if padded > self.remaining() {
            return Err(DecodeError::Truncated);
        }
        let start = self.position;
        self.position += padded;
        Ok(start)
    }
}

impl io::Read for Reader {
    #[inline]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = buffer.len().min(self.remaining());
        self.read_exact(&mut buffer[..len])?;
        Ok(len)
    }

    #[inline]
    fn read_exact(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        let end = self.position + buffer.len();
        let source = self.record.get(self.position..end);
        buffer.copy_from_slice(source.ok_or(io::ErrorKind::UnexpectedEof)?);
        self.position = end;
        Ok(())
    }
}
