//! An admitted client, and what its ids let it do.

use super::{IdGaps, Ids};
use crate::error::{Error, Result};
use crate::policy::{FsPresence, Options, Peer};
use crate::sys::FileType;
use rustix::fs::{Access, Mode};

/// An admitted client: the options that apply to it, and the host ids that it acts as.
#[derive(Clone, Debug)]
pub struct ExportCaller {
    peer: Peer,
    options: Options,
    ids: Ids,
    /// Whether the file that the client was admitted to is on this server, or behind a referral.
    pub presence: FsPresence,
    /// The rights that were checked when the caller opened the file, and that it keeps until CLOSE.
    opened: Access,
}

impl ExportCaller {
    pub(crate) fn new(peer: Peer, options: Options, ids: Ids) -> Self {
        Self {
            peer,
            options,
            ids,
            presence: FsPresence::Present,
            opened: Access::empty(),
        }
    }

    pub(crate) fn peer(&self) -> &Peer {
        &self.peer
    }

    pub(crate) fn ids(&self) -> &Ids {
        &self.ids
    }

    pub(crate) fn has_gap(&self, gaps: IdGaps) -> bool {
        self.ids.gaps.intersects(gaps)
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    /// The caller, with the rights of an open that it made itself.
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

    /// Whether the kernel's check is not enough, because a thread cannot take on all the caller's ids.
    pub(crate) fn needs_rules(&self) -> bool {
        self.ids.needs_rules()
    }

    /// Whether the caller is a root user with root's rights.
    pub(crate) fn is_root(&self) -> bool {
        self.ids.is_root()
    }

    pub(crate) fn has_uid(&self, uid: u32) -> bool {
        self.uid() == uid && !self.has_gap(IdGaps::UNMAPPED_UID)
    }

    pub(crate) fn surely_has_uid(&self, uid: u32) -> bool {
        self.has_uid(uid) && !self.has_gap(IdGaps::OVERFLOW_UID)
    }

    /// Whether a thread that acts for the caller has the server's uid in place of the caller's.
    pub(crate) fn keeps_servers_uid(&self) -> bool {
        self.has_gap(IdGaps::UID)
    }

    /// Whether the caller's new files get an owner that does not identify the caller.
    pub(crate) fn creates_under_other_uid(&self) -> bool {
        self.has_gap(IdGaps::UID | IdGaps::OVERFLOW_UID)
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
        self.ids.needs_rules() || self.has_gap(IdGaps::BORROWED_IDS)
    }

    /// Fails with `ReadOnly` unless the export lets this client change anything.
    pub fn require_writable(&self) -> Result<()> {
        match self.options.read_only {
            true => Err(Error::ReadOnly),
            false => Ok(()),
        }
    }
}
