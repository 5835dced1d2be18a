//! Byte ranges, lock owners and conflicts between locks.

use super::{ClientId, Error, Result};
use crate::sync::{Arc, Signal};

/// One or more consecutive bytes of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Range {
    pub(crate) first: u64,
    pub(crate) last: u64,
}

impl Range {
    /// The whole file, however it grows.
    pub const ALL: Self = Self {
        first: 0,
        last: u64::MAX,
    };

    /// Parses an offset and a length. A length of all ones reaches to the end.
    ///
    /// # Errors
    /// [`Error::Inval`] for a length of zero, or one that overflows (RFC 8881 section 18.10.3).
    pub fn new(offset: u64, length: u64) -> Result<Self> {
        let last = match length {
            0 => return Err(Error::Inval),
            u64::MAX => u64::MAX,
            _ => offset.checked_add(length).ok_or(Error::Inval)? - 1,
        };
        Ok(Self::between(offset, last))
    }

    /// The bytes between two offsets, both included, in either order.
    pub fn between(one: u64, other: u64) -> Self {
        let (first, last) = (one.min(other), one.max(other));
        Self { first, last }
    }

    /// The offset of the first byte.
    pub const fn first(self) -> u64 {
        self.first
    }

    /// The offset of the last byte.
    pub const fn last(self) -> u64 {
        self.last
    }

    /// The length, as the protocol gives it.
    pub const fn length(self) -> u64 {
        match self.last {
            u64::MAX => u64::MAX,
            last => last - self.first + 1,
        }
    }

    /// The rest of this range, after a `part` at its start.
    pub(crate) fn after(self, part: Self) -> Option<Self> {
        (part.last < self.last).then(|| Self::between(part.last + 1, self.last))
    }

    pub(crate) fn overlaps(self, other: Self) -> bool {
        self.first <= other.last && other.first <= self.last
    }
}

/// Whether a lock or a delegation is shared or exclusive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum LockKind {
    /// Shared with other readers.
    Read,
    /// Exclusive.
    Write,
}

impl LockKind {
    pub(crate) fn excludes(self, other: Self) -> bool {
        self == Self::Write || other == Self::Write
    }
}

/// `lock_owner4`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LockOwner {
    /// The owner's client.
    pub client: ClientId,
    /// The owner's name within it.
    pub name: Arc<[u8]>,
}

/// `LOCK4denied`.
#[derive_where::derive_where(Debug, PartialEq, Eq)]
#[derive(Clone)]
pub struct Conflict {
    /// The bytes of the lock in the way.
    pub range: Range,
    /// Its kind.
    pub kind: LockKind,
    /// Its holder, or the waiter that it has been offered to. `None` for a program outside the
    /// server.
    pub owner: Option<LockOwner>,
    /// Fires when the lock is offered to the blocking request that was denied.
    #[derive_where(skip)]
    pub(crate) offer: Option<Signal>,
}

impl Conflict {
    pub(crate) fn new(range: Range, kind: LockKind, owner: Option<LockOwner>) -> Self {
        Self {
            range,
            kind,
            owner,
            offer: None,
        }
    }

    /// Waits until a blocking LOCK is worth making again; for any other request it never ends. A
    /// server that cannot notify the client can hold the request for a moment this way.
    pub async fn worth_retrying(&self) {
        match &self.offer {
            Some(offer) => drop(offer.wait().await),
            None => std::future::pending().await,
        }
    }

    pub(crate) fn holder(&self) -> Option<ClientId> {
        self.owner.as_ref().map(|owner| owner.client)
    }
}
