//! The XDR encoding (RFC 4506): the two traits, and their impls for the basic types.

#[macro_use]
mod macros;
mod reader;
#[cfg(test)]
pub(crate) mod sample;
mod writer;

use bytes::Bytes;

pub use reader::Reader;
pub use writer::{Segments, Writer};

/// Why bytes are not a valid encoding. Cheap to build, because a peer can cause one at will.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("the data ends in the middle of an item")]
    Truncated,
    #[error("an item is longer than its limit")]
    TooLong,
    #[error("{0} selects no case of its enum or union")]
    BadDiscriminant(u32),
    #[error("bytes follow the last item")]
    TrailingBytes,
}

/// A value with an XDR encoding.
///
/// Length limits are not enforced here, so that tests can send what a server must refuse.
pub trait Encode {
    fn encode(&self, writer: &mut Writer);

    /// The encoding in one piece.
    fn to_bytes(&self) -> Bytes {
        let mut writer = Writer::new();
        self.encode(&mut writer);
        writer.into_bytes()
    }
}

/// A value that can be read from untrusted XDR.
pub trait Decode: Sized {
    fn decode(reader: &mut Reader) -> Result<Self, DecodeError>;

    /// Decodes a value that must fill `bytes` exactly.
    fn from_bytes(bytes: Bytes) -> Result<Self, DecodeError> {
        let mut reader = Reader::new(bytes);
        let value = Self::decode(&mut reader)?;
        reader.expect_end()?;
        Ok(value)
    }
}

/// A variable-length item whose declaration sets a maximum length.
pub(crate) trait DecodeBounded: Sized {
    fn decode_bounded(reader: &mut Reader, max: usize) -> Result<Self, DecodeError>;
}

macro_rules! scalars {
    ($($ty:ty),*) => {$(
        impl Encode for $ty {
            #[inline]
            fn encode(&self, writer: &mut Writer) {
                writer.scalar(self);
            }
        }

        impl Decode for $ty {
            #[inline]
            fn decode(reader: &mut Reader) -> Result<Self, DecodeError> {
                reader.scalar()
            }
        }
    )*};
}

scalars!(u32, i32, u64, i64);

impl Encode for bool {
    #[inline]
    fn encode(&self, writer: &mut Writer) {
        writer.put(&u32::from(*self));
    }
}

impl Decode for bool {
    /// Any value but zero is true, as in knfsd.
    #[inline]
    fn decode(reader: &mut Reader) -> Result<Self, DecodeError> {
        Ok(reader.get::<u32>()? != 0)
    }
}

impl Encode for () {
    fn encode(&self, _: &mut Writer) {}
}

impl<T: Encode + ?Sized> Encode for &T {
    #[inline]
    fn encode(&self, writer: &mut Writer) {
        (**self).encode(writer);
    }
}

impl<const N: usize> Encode for [u8; N] {
    #[inline]
    fn encode(&self, writer: &mut Writer) {
        writer.put_fixed(self);
    }
}

impl<const N: usize> Decode for [u8; N] {
    #[inline]
    fn decode(reader: &mut Reader) -> Result<Self, DecodeError> {
        reader.fixed()
    }
}

impl Encode for Bytes {
    #[inline]
    fn encode(&self, writer: &mut Writer) {
        writer.put_payload(self);
    }
}

impl Decode for Bytes {
    #[inline]
    fn decode(reader: &mut Reader) -> Result<Self, DecodeError> {
        reader.opaque(usize::MAX)
    }
}

impl DecodeBounded for Bytes {
    #[inline]
    fn decode_bounded(reader: &mut Reader, max: usize) -> Result<Self, DecodeError> {
        reader.opaque(max)
    }
}

/// Optional data, which is also the encoding of an array of at most one element.
impl<T: Encode> Encode for Option<T> {
    fn encode(&self, writer: &mut Writer) {
        writer.put(&self.is_some());
        if let Some(value) = self {
            writer.put(value);
        }
    }
}

impl<T: Decode> Decode for Option<T> {
    fn decode(reader: &mut Reader) -> Result<Self, DecodeError> {
        match reader.get()? {
            0u32 => Ok(None),
            1 => reader.get().map(Some),
            _ => Err(DecodeError::TooLong),
        }
    }
}

impl<T: Encode> Encode for [T] {
    fn encode(&self, writer: &mut Writer) {
        writer.put_length(self.len());
        self.iter().for_each(|item| writer.put(item));
    }
}

impl<T: Encode> Encode for Vec<T> {
    fn encode(&self, writer: &mut Writer) {
        self.as_slice().encode(writer);
    }
}

impl<T: Decode> Decode for Vec<T> {
    fn decode(reader: &mut Reader) -> Result<Self, DecodeError> {
        Self::decode_bounded(reader, usize::MAX)
    }
}

impl<T: Decode> DecodeBounded for Vec<T> {
    fn decode_bounded(reader: &mut Reader, max: usize) -> Result<Self, DecodeError> {
        let count = reader.length(max)?;
        // The count is only a claim, so the vector grows with the elements that are really there.
        let mut items = Vec::new();
        for _ in 0..count {
            items.push(reader.get()?);
        }
        Ok(items)
    }
}
