//! The kinds of state that a client's record can list, and the requests that each conflicts with.

use std::ops::{BitAnd, BitOr};

use super::{LockKind, Modes, Share};

/// A set of the kinds of state that a client may hold, beyond opens that deny nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Holdings(u8);

impl Holdings {
    /// None of them.
    pub const NONE: Self = Self(0);
    /// Byte-range locks.
    pub const LOCKS: Self = Self(1);
    /// Opens with a deny mode.
    pub const DENY_MODES: Self = Self(2);
    /// Read delegations.
    pub const READ_DELEGATIONS: Self = Self(4);
    /// Write delegations.
    pub const WRITE_DELEGATIONS: Self = Self(8);
    /// Every kind.
    pub const ALL: Self = Self(15);

    pub(crate) const EACH: [Self; 4] = [
        Self::LOCKS,
        Self::DENY_MODES,
        Self::READ_DELEGATIONS,
        Self::WRITE_DELEGATIONS,
    ];

    /// The byte to store. Its meaning is the same in every version.
    pub const fn bits(self) -> u8 {
        self.0
    }

    /// The set that was stored as `bits`, or `None` if this version does not know one of them.
    pub const fn from_bits(bits: u8) -> Option<Self> {
        if Self::ALL.contains(Self(bits)) {
            Some(Self(bits))
        } else {
            None
        }
    }

    /// Whether this includes all of `other`.
    pub const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    pub(crate) fn matching(is_included: impl Fn(Self) -> bool) -> Self {
        let included = Self::EACH.into_iter().filter(|&kind| is_included(kind));
        included.fold(Self::NONE, BitOr::bitor)
    }

    /// The place of a single kind in [`EACH`](Self::EACH).
    pub(crate) fn index(self) -> usize {
        self.0.trailing_zeros() as usize
    }

    fn intersects(self, other: Self) -> bool {
        self & other != Self::NONE
    }

    pub(crate) fn delegations(kind: LockKind) -> Self {
        match kind {
            LockKind::Read => Self::READ_DELEGATIONS,
            LockKind::Write => Self::WRITE_DELEGATIONS,
        }
    }

    /// Whether a client on record with these kinds may reclaim this share. The holder of a
    /// delegation grants opens by itself, as far as the delegation keeps others out.
    pub(crate) fn covers_share(self, share: Share) -> bool {
        share.deny == Modes::NONE
            || self.intersects(Self::DENY_MODES | Self::WRITE_DELEGATIONS)
            || (share.deny == Modes::WRITE && self.contains(Self::READ_DELEGATIONS))
    }

    /// Whether such a client may reclaim byte-range locks. The holder of a delegation grants those
    /// by itself too.
    pub(crate) fn covers_locks(self) -> bool {
        self.intersects(Self::LOCKS | Self::READ_DELEGATIONS | Self::WRITE_DELEGATIONS)
    }

    /// Whether a reclaim of one of these kinds could conflict with `access`.
    pub(crate) fn conflicts_with(self, access: Access) -> bool {
        let against_reading = Self::DENY_MODES | Self::WRITE_DELEGATIONS;
        match access {
            Access::Read => self.intersects(against_reading),
            Access::Write => self.intersects(against_reading | Self::READ_DELEGATIONS),
            Access::Lock => self.covers_locks(),
            // Any client on record may have the file open.
            Access::Deny => true,
        }
    }
}

impl BitOr for Holdings {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for Holdings {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

/// The use that a request other than a reclaim makes of a file.
#[derive(Clone, Copy)]
pub(crate) enum Access {
    Read,
    /// Writing, or taking a name away.
    Write,
    Lock,
    Deny,
}

impl From<Share> for Access {
    fn from(share: Share) -> Self {
        if share.deny != Modes::NONE {
            Self::Deny
        } else if share.access.contains(Modes::WRITE) {
            Self::Write
        } else {
            Self::Read
        }
    }
}
