//! The kinds of state that a client's record can list, and the requests that each conflicts with.

use super::{LockKind, Modes, Share};

bitflags::bitflags! {
    /// A set of the kinds of state that a client may hold, beyond opens that deny nothing. Its
    /// [`bits`](Self::bits) are the byte to store, and mean the same in every version.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Holdings: u8 {
        /// None of them.
        const NONE = 0;
        /// Byte-range locks.
        const LOCKS = 1;
        /// Opens with a deny mode.
        const DENY_MODES = 2;
        /// Read delegations.
        const READ_DELEGATIONS = 4;
        /// Write delegations.
        const WRITE_DELEGATIONS = 8;
        /// Every kind.
        const ALL = 15;
    }
}

impl Holdings {
    pub(crate) fn matching(is_included: impl Fn(Self) -> bool) -> Self {
        Self::ALL.iter().filter(|&kind| is_included(kind)).collect()
    }

    /// The place of a single kind among the four.
    pub(crate) fn index(self) -> usize {
        self.bits().trailing_zeros() as usize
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
