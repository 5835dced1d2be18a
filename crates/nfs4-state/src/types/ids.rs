//! The names of clients, sessions, connections and files.

use std::net::IpAddr;

use smallvec::SmallVec;

use crate::sync::Arc;

/// `clientid4`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClientId(pub u64);

/// `sessionid4`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SessionId(pub [u8; 16]);

/// `verifier4`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Verifier(pub [u8; 8]);

/// The server's name for a connection. It must not be reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ConnectionId(pub u64);

/// Who sent a request, in any encoding: principals are only compared.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Principal(SmallVec<[u8; 16]>);

impl Principal {
    /// Copies `bytes`.
    pub fn new(bytes: &[u8]) -> Self {
        Self(SmallVec::from_slice(bytes))
    }

    /// The bytes that it was made from.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

/// How a client introduces itself: `nfs_client_id4` or `client_owner4`.
#[derive(Clone, Copy, Debug)]
pub struct ClientOwner<'a> {
    /// Stays the same when the client restarts.
    pub name: &'a [u8],
    /// Changes when the client restarts.
    pub verifier: Verifier,
}

/// A file's identity, the same through every export and link that reaches it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileKey {
    /// The file system.
    pub fs: u64,
    /// The inode within it.
    pub inode: u64,
    /// Tells apart the files that have used that inode.
    pub generation: u64,
}

/// What the RPC layer knows about the sender of a request. A bare `&Principal` converts into
/// credentials with no address and no integrity.
#[derive(Clone, Copy, Debug)]
pub struct Credentials<'a> {
    /// The sender.
    pub principal: &'a Principal,
    /// Its address, by which the [limits](crate::StateLimits) on clients are shared.
    pub address: Option<IpAddr>,
    /// Whether RPCSEC_GSS protects the request from being altered, as `SP4_MACH_CRED` requires.
    pub has_integrity: bool,
}

impl<'a> Credentials<'a> {
    pub(crate) fn machine(self) -> Option<&'a Principal> {
        self.has_integrity.then_some(self.principal)
    }
}

impl<'a> From<&'a Principal> for Credentials<'a> {
    fn from(principal: &'a Principal) -> Self {
        Self {
            principal,
            address: None,
            has_integrity: false,
        }
    }
}

/// The key of a client's record. A 4.0 client and a later one are unrelated, even if their names
/// are equal.
#[derive(Clone, PartialEq, Eq, Hash, derive_more::Constructor)]
pub(crate) struct ClientName {
    pub(crate) uses_sessions: bool,
    pub(crate) bytes: Arc<[u8]>,
}
