//! The names of clients, sessions, connections and files.

use smallvec::SmallVec;

/// `clientid4`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClientId(pub u64);

/// `sessionid4`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SessionId(pub [u8; 16]);

/// `verifier4`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Verifier(pub [u8; 8]);

/// The embedder's name for a connection. It must not be reused.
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
