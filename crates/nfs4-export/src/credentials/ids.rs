//! A caller's ids on this host, after squashing.

use crate::policy::{Options, Squash};
use crate::sys::{NO_ID, NOBODY};
use rustix::fs::{Gid, Uid};

/// The ids that a client claims under AUTH_SYS.
#[derive(Clone, Copy, Debug)]
pub struct WireCredentials<'a> {
    pub uid: u32,
    pub gid: u32,
    pub groups: &'a [u32],
}

bitflags::bitflags! {
    /// How a thread that acts for a caller differs from a local process with the caller's ids.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(crate) struct IdGaps: u16 {
        /// The thread keeps the server's uid.
        const UID = 1 << 0;
        /// The thread keeps the server's gid.
        const GID = 1 << 1;
        /// The thread keeps the server's supplementary groups.
        const GROUPS = 1 << 2;
        /// The caller's uid is not mapped, so it owns nothing.
        const UNMAPPED_UID = 1 << 3;
        /// The caller's gid is not mapped, so it matches no file's.
        const UNMAPPED_GID = 1 << 4;
        /// The caller may belong to a group that is not mapped.
        const DROPPED_GROUP = 1 << 5;
        /// Files whose owner is not mapped show the caller's uid too.
        const OVERFLOW_UID = 1 << 6;
        /// The export lets the caller act as the server's user, though it is another user.
        const BORROWED_IDS = 1 << 7;
        /// The caller may not create files: its ids are not mapped, so they would belong to the server.
        const CANNOT_CREATE = 1 << 8;
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Ids {
    pub(super) uid: Uid,
    pub(super) gid: Gid,
    pub(super) groups: smallvec::SmallVec<[Gid; 16]>,
    pub(super) gaps: IdGaps,
}

impl Ids {
    pub(super) fn squashed(options: &Options, claimed: Option<WireCredentials<'_>>) -> Self {
        let valid = |id| if id == NO_ID { NOBODY } else { id };
        let (anon_uid, anon_gid) = (valid(options.anon_uid), valid(options.anon_gid));
        let claimed = claimed
            .filter(|_| !matches!(options.squash, Squash::All))
            .unwrap_or(WireCredentials {
                uid: anon_uid,
                gid: anon_gid,
                groups: &[],
            });
        let squash_root = matches!(options.squash, Squash::Root);
        let is_squashed = |id| id == NO_ID || (id == 0 && squash_root);
        let map = |id, anon| if is_squashed(id) { anon } else { id };
        let group = |&gid: &u32| Gid::from_raw(map(gid, anon_gid));
        let gid = group(&claimed.gid);
        // Clients repeat the gid among the groups. An empty list spares two system calls.
        let groups = claimed.groups.iter().map(group).filter(|&it| it != gid);
        Self {
            uid: Uid::from_raw(map(claimed.uid, anon_uid)),
            gid,
            groups: groups.collect(),
            gaps: IdGaps::empty(),
        }
    }

    /// Whether the kernel could allow a thread that acts for these ids more than the ids allow.
    pub(crate) fn needs_rules(&self) -> bool {
        let gaps = IdGaps::UID | IdGaps::GID | IdGaps::GROUPS | IdGaps::DROPPED_GROUP;
        self.gaps.intersects(gaps)
    }

    pub(crate) fn is_root(&self) -> bool {
        let not_its_own = IdGaps::UNMAPPED_UID | IdGaps::BORROWED_IDS;
        self.uid.is_root() && !self.gaps.intersects(not_its_own)
    }

    pub(crate) fn is_in_group(&self, gid: u32) -> bool {
        (self.gid.as_raw() == gid && !self.gaps.contains(IdGaps::UNMAPPED_GID))
            || self.groups.iter().any(|group| group.as_raw() == gid)
    }
}
