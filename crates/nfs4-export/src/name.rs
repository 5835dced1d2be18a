//! File names from the network.

use crate::error::{Error, Result};

/// One path component, which cannot lead anywhere but into its directory.
#[derive(Clone, Copy, PartialEq, Eq, derive_more::Debug)]
#[debug("\"{}\"", _0.escape_ascii())]
pub struct Name<'a>(&'a [u8]);

impl<'a> Name<'a> {
    /// The longest name, in bytes.
    pub const MAX_LEN: usize = 255;

    /// Accepts any bytes that Linux accepts, UTF-8 or not.
    pub fn new(bytes: &'a [u8]) -> Result<Self> {
        match bytes {
            b"" => Err(Error::Inval),
            b"." | b".." => Err(Error::BadName),
            _ if bytes.len() > Self::MAX_LEN => Err(Error::NameTooLong),
            _ if bytes.contains(&b'/') || bytes.contains(&0) => Err(Error::BadName),
            _ => Ok(Self(bytes)),
        }
    }

    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }
}
