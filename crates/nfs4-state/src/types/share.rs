//! Share reservations (RFC 7530 section 9.9).

use std::ops::{BitAnd, BitOr};

use smallvec::SmallVec;

use crate::{ClientId, Error, LockKind, Result};

/// A set of reading and writing, with the bits of `share_access` and `share_deny`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Modes(u8);

impl Modes {
    /// Neither.
    pub const NONE: Self = Self(0);
    /// Reading.
    pub const READ: Self = Self(1);
    /// Writing.
    pub const WRITE: Self = Self(2);
    /// Reading and writing.
    pub const BOTH: Self = Self(3);

    /// Whether this includes all of `other`.
    pub const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

impl BitOr for Modes {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for Modes {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

/// What an open may do, and what it forbids.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Share {
    /// What the open may do.
    pub access: Modes,
    /// What no later open may ask for.
    pub deny: Modes,
}

impl Share {
    /// A share of the given modes.
    pub const fn new(access: Modes, deny: Modes) -> Self {
        Self { access, deny }
    }

    /// Parses `share_access`, without its delegation wishes, and `share_deny`.
    ///
    /// # Errors
    /// [`Error::Inval`] for no access or an unknown bit.
    pub fn from_bits(access: u32, deny: u32) -> Result<Self> {
        match (access, deny) {
            (1..=3, 0..=3) => Ok(Self::new(Modes(access as u8), Modes(deny as u8))),
            _ => Err(Error::Inval),
        }
    }

    /// `Write` if it conflicts even with another client's read delegation.
    pub(crate) fn usage(self) -> LockKind {
        if self.access.contains(Modes::WRITE) || self.deny.contains(Modes::READ) {
            LockKind::Write
        } else {
            LockKind::Read
        }
    }

    fn contains(self, other: Self) -> bool {
        self.access.contains(other.access) && self.deny.contains(other.deny)
    }

    fn union(self, other: Self) -> Self {
        Self::new(self.access | other.access, self.deny | other.deny)
    }

    fn index(self) -> u8 {
        self.access.0 | self.deny.0 << 2
    }
}

/// The shares of the OPENs behind one stateid, one bit for each.
#[derive(Clone, Copy, Default)]
pub(crate) struct ShareHistory(u16);

impl ShareHistory {
    pub(crate) fn add(&mut self, share: Share) {
        self.0 |= 1 << share.index();
    }

    /// Forgets the OPENs that go beyond `target`, if the others add up to exactly `target`
    /// (RFC 7530 section 16.19.4).
    pub(crate) fn narrow(&mut self, target: Share) -> Result<()> {
        let (mut kept, mut union) = (Self::default(), Share::default());
        for index in (0..16).filter(|index| self.0 >> index & 1 == 1) {
            let share = Share::new(Modes(index & 3), Modes(index >> 2));
            if target.contains(share) {
                kept.add(share);
                union = union.union(share);
            }
        }
        if kept.0 == 0 || union != target {
            return Err(Error::Inval);
        }
        *self = kept;
        Ok(())
    }

    /// Adds an OPEN to a stateid whose share was `current`, and gives its new share.
    pub(crate) fn widen(&mut self, current: Share, added: Share) -> Share {
        self.add(added);
        current.union(added)
    }
}

/// How many opens and reservations of a file have each bit of a share.
#[derive(Default, PartialEq, Eq)]
struct ShareCounts([u32; 4]);

impl ShareCounts {
    pub(crate) fn add(&mut self, share: Share) {
        for (bit, count) in self.0.iter_mut().enumerate() {
            *count += u32::from(share.index() >> bit & 1);
        }
    }

    pub(crate) fn remove(&mut self, share: Share) {
        for (bit, count) in self.0.iter_mut().enumerate() {
            *count -= u32::from(share.index() >> bit & 1);
        }
    }

    /// Whether `wanted` conflicts with the shares counted here, leaving out one equal to `except`.
    pub(crate) fn conflicts(&self, wanted: Share, except: Share) -> bool {
        let opposed = Share::new(wanted.deny, wanted.access).index();
        self.0.iter().enumerate().any(|(bit, &count)| {
            opposed >> bit & 1 == 1 && count > u32::from(except.index() >> bit & 1)
        })
    }
}

/// The shares of a file's opens and reservations.
#[derive(Default)]
pub(crate) struct Shares {
    total: ShareCounts,
    /// Sorted.
    by_client: SmallVec<[(ClientId, ShareCounts); 1]>,
}

impl Shares {
    fn position(&self, client: ClientId) -> std::result::Result<usize, usize> {
        self.by_client
            .binary_search_by_key(&client, |entry| entry.0)
    }

    pub(crate) fn add(&mut self, client: ClientId, share: Share) {
        let at = self.position(client).unwrap_or_else(|at| {
            self.by_client.insert(at, (client, ShareCounts::default()));
            at
        });
        self.by_client[at].1.add(share);
        self.total.add(share);
    }

    pub(crate) fn remove(&mut self, client: ClientId, share: Share) {
        self.total.remove(share);
        if let Ok(at) = self.position(client) {
            self.by_client[at].1.remove(share);
            if self.by_client[at].1 == ShareCounts::default() {
                self.by_client.remove(at);
            }
        }
    }

    /// Whether `wanted` conflicts with these shares, leaving out one equal to `except`.
    pub(crate) fn conflicts(&self, wanted: Share, except: Share) -> bool {
        self.total.conflicts(wanted, except)
    }

    /// The clients whose shares conflict with `wanted`.
    pub(crate) fn conflicting_clients(&self, wanted: Share) -> Vec<ClientId> {
        let opposed = self
            .by_client
            .iter()
            .filter(|(_, counts)| counts.conflicts(wanted, Share::default()));
        opposed.map(|&(client, _)| client).collect()
    }

    pub(crate) fn clients(&self) -> impl Iterator<Item = ClientId> {
        self.by_client.iter().map(|&(client, _)| client)
    }

    /// What any of them may do.
    pub(crate) fn access(&self) -> Modes {
        let [readers, writers, ..] = self.total.0;
        Modes(u8::from(readers != 0) | u8::from(writers != 0) << 1)
    }

    pub(crate) fn are_all_of(&self, client: ClientId) -> bool {
        self.by_client.iter().all(|entry| entry.0 == client)
    }
}
