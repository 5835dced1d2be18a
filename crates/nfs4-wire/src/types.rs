//! Types that several operations share.

use std::net::{IpAddr, SocketAddr};
use std::ops::Deref;

use bytes::Bytes;

use crate::{Decode, DecodeError, Encode, Reader, Writer};

/// The longest file handle.
pub const MAX_HANDLE_SIZE: usize = 128;
/// The longest name of a client, a state owner or a server.
pub const OPAQUE_LIMIT: usize = 1024;

pub type ClientId = u64;
pub type SessionId = [u8; 16];
pub type Verifier = [u8; 8];

/// A server's opaque name for a file (`nfs_fh4`).
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct FileHandle(pub Bytes);

impl FileHandle {
    /// A handle with memory of its own, which keeps no record alive.
    pub fn copy_from_slice(bytes: &[u8]) -> Self {
        Self(Bytes::copy_from_slice(bytes))
    }
}

impl Deref for FileHandle {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl Encode for FileHandle {
    fn encode(&self, writer: &mut Writer) {
        writer.put_opaque(self);
    }
}

impl Decode for FileHandle {
    fn decode(reader: &mut Reader) -> Result<Self, DecodeError> {
        reader.opaque(MAX_HANDLE_SIZE).map(Self)
    }
}

xdr_codes! {
    /// `nfs_ftype4`.
    pub struct FileType {
        REGULAR = 1,
        DIRECTORY = 2,
        BLOCK = 3,
        CHARACTER = 4,
        SYMLINK = 5,
        SOCKET = 6,
        FIFO = 7,
        ATTR_DIRECTORY = 8,
        NAMED_ATTR = 9,
    }
}

xdr_struct! {
    #[derive(Copy, Default, Hash)]
    pub struct StateId {
        pub seqid: u32,
        pub other: [u8; 12],
    }

    /// An open owner or a lock owner.
    #[derive(Hash)]
    pub struct StateOwner {
        pub client_id: ClientId,
        pub owner: Bytes [OPAQUE_LIMIT],
    }

    /// A time since the epoch. Decoding does not check the nanoseconds: too many are INVAL.
    #[derive(Copy, Default, PartialOrd, Ord, Hash)]
    pub struct Time {
        pub seconds: i64,
        pub nanoseconds: u32,
    }

    /// A directory's change attribute on either side of an operation.
    #[derive(Copy, Default)]
    pub struct ChangeInfo {
        pub atomic: bool,
        pub before: u64,
        pub after: u64,
    }

    /// A device number (`specdata4`).
    #[derive(Copy, Default)]
    pub struct Device {
        pub major: u32,
        pub minor: u32,
    }

    /// An access control entry. Its bits are in [`flags`](crate::flags).
    #[derive(Default)]
    pub struct Ace {
        pub kind: u32,
        pub flags: u32,
        pub access_mask: u32,
        pub who: Bytes,
    }

    /// A network identifier and a universal address.
    #[derive(Default)]
    pub struct NetAddr {
        pub netid: Bytes,
        pub address: Bytes,
    }
}

/// The special stateids (RFC 8881 section 8.2.3).
impl StateId {
    pub const ANONYMOUS: Self = Self {
        seqid: 0,
        other: [0; 12],
    };
    pub const READ_BYPASS: Self = Self {
        seqid: u32::MAX,
        other: [0xff; 12],
    };
    pub const CURRENT: Self = Self {
        seqid: 1,
        other: [0; 12],
    };
    pub const INVALID: Self = Self {
        seqid: u32::MAX,
        other: [0; 12],
    };
}

impl Time {
    pub const fn is_valid(self) -> bool {
        self.nanoseconds < 1_000_000_000
    }
}

impl NetAddr {
    pub fn tcp(address: SocketAddr) -> Self {
        let [high, low] = address.port().to_be_bytes();
        Self {
            netid: if address.is_ipv4() { "tcp" } else { "tcp6" }.into(),
            address: format!("{}.{high}.{low}", address.ip()).into(),
        }
    }

    /// The socket address, if this is a well-formed TCP address.
    pub fn to_tcp(&self) -> Option<SocketAddr> {
        let mut parts = str::from_utf8(&self.address).ok()?.rsplitn(3, '.');
        let low = parts.next()?.parse().ok()?;
        let high = parts.next()?.parse().ok()?;
        let ip = match &self.netid[..] {
            b"tcp" => IpAddr::V4(parts.next()?.parse().ok()?),
            b"tcp6" => IpAddr::V6(parts.next()?.parse().ok()?),
            _ => return None,
        };
        Some(SocketAddr::new(ip, u16::from_be_bytes([high, low])))
    }
}
