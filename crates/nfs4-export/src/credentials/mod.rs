//! Who a request acts as, and how a thread takes on that identity.
//!
//! Where a thread can take on all of a caller's ids, the kernel decides. Where it cannot, `rules`
//! decides for the caller's ids, and then the kernel for the ids that the thread has.

mod id_map;
mod server;

pub use id_map::drop_unmapped_groups;
pub(crate) use server::ServerCredentials;

use crate::attributes::FileType;
use crate::error::{Error, Result};
use crate::export_table::FsPresence;
use crate::fs::Node;
use crate::policy::{Options, Peer, Squash};
use rustix::fs::{Access, Gid, Mode, Statx, Uid};
use smallvec::SmallVec;

pub(crate) const NOBODY: u32 = 65534;
/// To the kernel this id means "leave as it is", which would leave a thread as root.
pub(crate) const NO_ID: u32 = u32::MAX;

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
        /// The caller is someone else, whom the export lets act as the server's user.
        const BORROWED_IDS = 1 << 7;
        /// The caller's new files would go to the server's ids only because its own are not mapped.
        const CANNOT_CREATE = 1 << 8;
    }
}

/// Ids on this host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Ids {
    uid: Uid,
    gid: Gid,
    groups: SmallVec<[Gid; 16]>,
    pub(crate) gaps: IdGaps,
}

impl Ids {
    pub(crate) fn squashed(options: &Options, claimed: Option<WireCredentials<'_>>) -> Self {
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
        let map = |id, anon| {
            if id == NO_ID || (id == 0 && squash_root) {
                anon
            } else {
                id
            }
        };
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

    /// Whether the kernel's verdict on a thread that acts for these ids could be too generous.
    pub(crate) fn needs_rules(&self) -> bool {
        let gaps = IdGaps::UID | IdGaps::GID | IdGaps::GROUPS | IdGaps::DROPPED_GROUP;
        self.gaps.intersects(gaps)
    }

    pub(crate) fn is_root(&self) -> bool {
        self.uid.is_root()
            && !self
                .gaps
                .intersects(IdGaps::UNMAPPED_UID | IdGaps::BORROWED_IDS)
    }

    pub(crate) fn is_in_group(&self, gid: u32) -> bool {
        (self.gid.as_raw() == gid && !self.gaps.contains(IdGaps::UNMAPPED_GID))
            || self.groups.iter().any(|group| group.as_raw() == gid)
    }
}

/// An admitted client: the options that apply to it, and the host ids that it acts as.
#[derive(Clone, Debug)]
pub struct ExportCaller {
    pub(crate) peer: Peer,
    options: Options,
    pub(crate) ids: Ids,
    /// Of the file that it was admitted to.
    pub presence: FsPresence,
    /// What it was permitted when it opened that file, and keeps until it closes it.
    opened: Access,
}

impl ExportCaller {
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// The caller as it uses an open of its own.
    #[must_use]
    pub fn with_open(&self, read: bool, write: bool) -> Self {
        let mut opened = Access::empty();
        opened.set(Access::READ_OK, read);
        opened.set(Access::WRITE_OK, write);
        Self {
            opened,
            ..self.clone()
        }
    }

    pub(crate) fn has_open_for(&self, access: Access) -> bool {
        self.opened.contains(access)
    }

    pub fn uid(&self) -> u32 {
        self.ids.uid.as_raw()
    }

    pub fn gid(&self) -> u32 {
        self.ids.gid.as_raw()
    }

    /// Whether the kernel's verdict on the caller's thread is not enough.
    pub(crate) fn needs_rules(&self) -> bool {
        self.ids.needs_rules()
    }

    /// Whether the caller is a root user with root's rights.
    pub(crate) fn is_root(&self) -> bool {
        self.ids.is_root()
    }

    /// Whether the caller has an owner's rights to a file, as far as its attributes tell.
    pub(crate) fn owns(&self, node: &Node, status: &Statx) -> bool {
        self.has_uid(status.stx_uid) || self.is_creator_of(node)
    }

    /// Like [`Self::owns`], for a decision that the kernel will not confirm.
    pub(crate) fn surely_owns(&self, node: &Node, status: &Statx) -> bool {
        self.surely_has_uid(status.stx_uid) || self.is_creator_of(node)
    }

    pub(crate) fn has_uid(&self, uid: u32) -> bool {
        self.uid() == uid && !self.ids.gaps.contains(IdGaps::UNMAPPED_UID)
    }

    pub(crate) fn surely_has_uid(&self, uid: u32) -> bool {
        self.has_uid(uid) && !self.ids.gaps.contains(IdGaps::OVERFLOW_UID)
    }

    /// Whether a thread that acts for the caller has the server's uid in place of the caller's.
    pub(crate) fn keeps_servers_uid(&self) -> bool {
        self.ids.gaps.contains(IdGaps::UID)
    }

    /// Whether the caller's new files do not show that they are the caller's.
    pub(crate) fn creates_under_other_uid(&self) -> bool {
        let gaps = IdGaps::UID | IdGaps::OVERFLOW_UID;
        self.ids.gaps.intersects(gaps)
    }

    pub(crate) fn is_creator_of(&self, node: &Node) -> bool {
        node.creator_token(self).is_some()
    }

    /// The setuid and setgid bits that the caller may not leave on a file of this owner and group,
    /// though the kernel might let its thread.
    pub(crate) fn forbidden_bits(&self, file_type: FileType, (uid, gid): (u32, u32)) -> u32 {
        let ids = &self.ids;
        let is_borrowed = ids.gaps.contains(IdGaps::BORROWED_IDS);
        let forbidden = if is_borrowed && file_type != FileType::Directory {
            Mode::SUID | Mode::SGID
        } else if !ids.needs_rules() || ids.is_root() {
            Mode::empty()
        } else if !self.has_uid(uid) {
            Mode::SUID | Mode::SGID
        } else if !ids.is_in_group(gid) {
            Mode::SGID
        } else {
            Mode::empty()
        };
        forbidden.bits()
    }

    /// Whether [`Self::forbidden_bits`] can be other than none.
    pub(crate) fn has_forbidden_bits(&self) -> bool {
        self.ids.needs_rules() || self.ids.gaps.contains(IdGaps::BORROWED_IDS)
    }

    /// Fails with `ReadOnly` unless the export lets this client change anything.
    pub fn require_writable(&self) -> Result<()> {
        if self.options.read_only {
            Err(Error::ReadOnly)
        } else {
            Ok(())
        }
    }
}

/// Lets this thread create files with exactly the mode that it asks for.
pub(crate) fn clear_umask() {
    thread_local!(static CLEARED: () = {
        // Where a sandbox forbids a umask of the thread's own, the whole process's is cleared.
        let _ = nix::sched::unshare(nix::sched::CloneFlags::CLONE_FS);
        rustix::process::umask(Mode::empty());
    });
    CLEARED.with(|()| ());
}
