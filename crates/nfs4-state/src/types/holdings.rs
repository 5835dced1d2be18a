//! The kinds of state that a client's record can list, and the requests that each conflicts with.

use super::{HeldState, LockKind, Modes, Range, Share};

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
    pub(crate) const DELEGATIONS: Self = Self::READ_DELEGATIONS.union(Self::WRITE_DELEGATIONS);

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

    /// Whether a client with these kinds in a file may reclaim `state` there. The holder of a
    /// delegation grants opens and locks by itself, as far as the delegation keeps others out.
    pub(crate) fn covers(self, state: HeldState) -> bool {
        match state {
            HeldState::Open(share) => {
                share.deny == Modes::NONE
                    || self.intersects(Self::DENY_MODES | Self::WRITE_DELEGATIONS)
                    || (share.deny == Modes::WRITE && self.contains(Self::READ_DELEGATIONS))
            }
            HeldState::Lock(_, LockKind::Read) => self.intersects(Self::LOCKS | Self::DELEGATIONS),
            HeldState::Lock(_, LockKind::Write) => {
                self.intersects(Self::LOCKS | Self::WRITE_DELEGATIONS)
            }
            HeldState::Delegation(kind) => self.contains(Self::delegations(kind)),
        }
    }
}

/// The use that a request other than a reclaim makes of a file.
#[derive(Clone, Copy)]
pub(crate) enum Access<'a> {
    /// An open, or I/O without one.
    Share(Share),
    /// With the name of the lock owner.
    Lock(Range, LockKind, &'a [u8]),
    /// Taking a name away.
    Name,
    /// Taking rights away, which can make any reclaim fail but those of the users that this accepts.
    Rights(&'a dyn Fn(u32) -> bool),
    /// Letting the file cease to exist.
    Deletion,
}

impl Access<'_> {
    pub(crate) const READ: Self = Self::Share(Share::new(Modes::READ, Modes::NONE));
    pub(crate) const ANY_LOCK: Self = Self::Lock(Range::ALL, LockKind::Write, &[]);

    /// A delegation keeps out what these shares do.
    pub(crate) fn delegation(kind: LockKind) -> Self {
        Self::Share(match kind {
            LockKind::Read => Share::new(Modes::READ, Modes::WRITE),
            LockKind::Write => Share::new(Modes::BOTH, Modes::BOTH),
        })
    }

    /// The kinds of state whose reclaim could conflict with it.
    pub(crate) fn conflicting_kinds(self) -> Holdings {
        match self {
            Self::Share(share) if share.usage() == LockKind::Read => {
                Holdings::DENY_MODES | Holdings::WRITE_DELEGATIONS
            }
            Self::Share(_) | Self::Name | Self::Rights(_) | Self::Deletion => {
                Holdings::DENY_MODES | Holdings::DELEGATIONS
            }
            Self::Lock(_, LockKind::Read, _) => Holdings::LOCKS | Holdings::WRITE_DELEGATIONS,
            Self::Lock(_, LockKind::Write, _) => Holdings::LOCKS | Holdings::DELEGATIONS,
        }
    }

    pub(crate) fn conflicts_with_open(self, open: Share) -> bool {
        match self {
            Self::Share(share) => share.conflicts_with(open),
            Self::Lock(..) => false,
            Self::Name => open.deny != Modes::NONE,
            Self::Rights(_) | Self::Deletion => true,
        }
    }

    /// Whether even an open that denies nothing can conflict with it.
    pub(crate) fn conflicts_with_plain_opens(self) -> bool {
        self.conflicts_with_open(Share::new(Modes::BOTH, Modes::NONE))
    }
}
