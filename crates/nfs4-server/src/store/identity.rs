//! What makes a server the same server after a restart, and its stored form.

use std::fmt::Write;
use std::io;

use crate::runtime::random;

/// The version of the whole state directory.
pub(super) const FORMAT: u32 = 1;

const HEADING: &str = "nfs4d state directory, format ";

#[derive(Clone, PartialEq, Eq)]
pub struct Identity {
    /// Authenticates file handles. With another key, every handle that clients hold is stale.
    pub handle_key: [u8; 16],
    /// The server owner and scope of EXCHANGE_ID.
    pub server_id: [u8; 16],
}

#[derive(Debug, PartialEq, Eq)]
pub enum Unreadable {
    Damaged,
    Newer(u32),
}

impl Identity {
    pub fn generate() -> io::Result<Self> {
        Ok(Self {
            handle_key: random::bytes()?,
            server_id: random::bytes()?,
        })
    }

    pub fn to_text(&self) -> String {
        let (key, id) = (hex::encode(self.handle_key), hex::encode(self.server_id));
        let mut text = format!("{HEADING}{FORMAT}\nhandle-key {key}\nserver-id {id}\n");
        let checksum = crc32fast::hash(text.as_bytes());
        let _ = writeln!(text, "crc32 {checksum:08x}");
        text
    }

    pub fn from_text(bytes: &[u8]) -> Result<Self, Unreadable> {
        let text = String::from_utf8_lossy(bytes);
        let mut lines = text.lines();
        let mut field = |label| {
            let value = lines.next().and_then(|line| line.strip_prefix(label));
            value.ok_or(Unreadable::Damaged)
        };
        let format = field(HEADING)?.parse().map_err(|_| Unreadable::Damaged)?;
        if format > FORMAT {
            return Err(Unreadable::Newer(format));
        }
        let decode = |digits| hex::FromHex::from_hex(digits).map_err(|_| Unreadable::Damaged);
        let identity = Self {
            handle_key: decode(field("handle-key ")?)?,
            server_id: decode(field("server-id ")?)?,
        };
        // Encoding the identity again verifies the checksum and the layout.
        let is_intact = identity.to_text() == text;
        is_intact.then_some(identity).ok_or(Unreadable::Damaged)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT_1: &str = "nfs4d state directory, format 1\n\
        handle-key 01010101010101010101010101010101\n\
        server-id 02020202020202020202020202020202\n\
        crc32 dc14656f\n";

    #[test]
    fn format_1_opens() {
        let identity = Identity::from_text(FORMAT_1.as_bytes()).unwrap();
        assert_eq!(identity.handle_key, [1; 16]);
        assert_eq!(identity.server_id, [2; 16]);
    }

    #[test]
    fn no_changed_or_missing_byte_goes_unnoticed() {
        for at in 0..FORMAT_1.len() {
            let mut bytes = FORMAT_1.as_bytes().to_vec();
            assert!(Identity::from_text(&bytes[..at]).is_err());
            bytes[at] ^= 1;
            assert!(Identity::from_text(&bytes).is_err());
        }
    }

    #[test]
    fn a_newer_format_is_told_from_damage() {
        let newer = Identity::from_text(b"nfs4d state directory, format 2\n\xff");
        assert_eq!(newer.err(), Some(Unreadable::Newer(2)));
    }
}
