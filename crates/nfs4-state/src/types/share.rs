//! The arguments of OPEN: share reservations (RFC 7530 section 9.9) and claims.

use derive_more::{BitAnd, BitOr};

use super::{Error, LockKind, Result, StateId};

/// A set of reading and writing, with the bits of `share_access` and `share_deny`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, BitAnd, BitOr)]
pub struct Modes(pub(crate) u8);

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

/// What an open may do, and what it forbids.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, BitOr)]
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

    /// Parses `share_access`, without its `OPEN4_SHARE_ACCESS_WANT_*` bits, and `share_deny`.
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

    pub(crate) fn conflicts_with(self, other: Self) -> bool {
        (self.access & other.deny) | (self.deny & other.access) != Modes::NONE
    }

    pub(crate) fn contains(self, other: Self) -> bool {
        self.access.contains(other.access) && self.deny.contains(other.deny)
    }

    /// Four bits: the access, and above it the deny mode.
    pub(crate) fn index(self) -> u8 {
        self.access.0 | self.deny.0 << 2
    }
}

/// The grounds on which an OPEN asks for state: `open_claim4`, less the file name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Claim {
    /// New state.
    New,
    /// State held before the server restarted.
    Reclaim,
    /// An open that the client made by itself under this delegation.
    Delegated(StateId),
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
                union = union | share;
            }
        }
        if kept.0 == 0 || union != target {
            return Err(Error::Inval);
        }
        *self = kept;
        Ok(())
    }
}
