//! Finding a cached file by name with one `statx`, in place of opening it again.
//!
//! The table only suggests a node. The node is taken first, so its descriptor keeps its inode number
//! from being reused, and then the kernel must show that number at the name, on the same mount.
//!
//! `statx` cannot refuse to wait. So a thread that must not wait uses it only while the kernel is sure
//! to have the name cached: the node was opened by that name, and neither the directory nor the mount
//! table has changed since the name was last seen to lead to it.

use super::Resolver;
use crate::fs::Node;
use crate::name::Name;
use crate::sys::{self, CtimeKind, FileType, LONGEST_TICK, file_clock};
use rustix::fs::Statx;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const SLOTS: usize = 1 << 16;

pub(super) struct OpenedNames {
    /// Keyed, so that no client can make one name pass for another.
    hasher: RandomState,
    /// Inode numbers, by the id of a name. A later name takes the place of an earlier one.
    inodes: Box<[AtomicU64]>,
}

impl Default for OpenedNames {
    fn default() -> Self {
        Self {
            hasher: RandomState::new(),
            inodes: (0..SLOTS).map(|_| AtomicU64::new(0)).collect(),
        }
    }
}

impl OpenedNames {
    fn id(&self, directory: &Node, name: Name<'_>) -> u64 {
        self.hasher.hash_one((directory.key(), name.as_bytes())) | 1 << 63
    }

    fn slot(&self, id: u64) -> &AtomicU64 {
        &self.inodes[id as usize % SLOTS]
    }
}

/// Differs after a change of a directory's entries, and after a mount or an unmount.
#[derive(Clone, Copy)]
pub(crate) struct DirectoryStamp(u64);

impl DirectoryStamp {
    /// `None` while a further change could leave the directory's ctime as it is.
    pub(crate) fn of(directory: &Node, status: &Statx, mount_generation: u64) -> Option<Self> {
        let ctime = sys::ctime(status);
        let shows_changes = directory.fs().properties().ctime == CtimeKind::Fine
            || file_clock().saturating_sub(ctime) > LONGEST_TICK;
        shows_changes.then_some(Self(ctime.wrapping_add(mount_generation)))
    }
}

/// A cached file, and what its name has just shown.
pub(crate) struct OpenedEntry {
    pub(crate) node: Node,
    pub(crate) status: Statx,
    /// The node's, from before `status`.
    pub(crate) change_count: u64,
}

impl Resolver {
    /// For a new node, whose descriptor was opened as `name`. Directories are left out, since they can
    /// start exports, subvolumes and automounts.
    pub(super) fn note_opened_as(&self, directory: &Node, name: Name<'_>, node: &Node) {
        if node.fs().has_unique_numbers() && node.file_type() != FileType::Directory {
            let id = self.opened_names.id(directory, name);
            node.opened_name().set(id);
            self.opened_names.slot(id).store(node.key().inode, Relaxed);
        }
    }

    /// Call it when the server's own ids have found `node` at `name`. `stamp` must be from before.
    pub(crate) fn confirm_name(
        &self,
        directory: &Node,
        name: Name<'_>,
        node: &Node,
        stamp: DirectoryStamp,
    ) {
        let id = self.opened_names.id(directory, name);
        if node.opened_name().is(id) && node.is_on_first_mount() {
            node.opened_name().confirm(stamp.0);
        }
    }

    /// Looks a name up with the rights of this thread. `None` says nothing about the name. A thread
    /// that must not wait passes the directory's stamp.
    pub(crate) fn opened_entry(
        &self,
        directory: &Node,
        name: Name<'_>,
        stamp: Option<DirectoryStamp>,
    ) -> Option<OpenedEntry> {
        let (fs, id) = (directory.fs(), self.opened_names.id(directory, name));
        let inode = self.opened_names.slot(id).load(Relaxed);
        let file_system = directory.key().file_system;
        let node = (inode != 0).then(|| self.cache.get_by_number(file_system, inode))??;
        let is_likely = node.opened_name().is(id)
            && stamp.is_none_or(|stamp| node.opened_name().was_confirmed_in(stamp.0))
            && node.handle().shares_subtree_with(directory.handle())
            && node.is_on_mount(directory.mount_id())
            && directory.is_on_first_mount();
        if !is_likely {
            return None;
        }
        let change_count = node.change_count();
        let status = fs.entry_status(directory.fd(), name.as_bytes()).ok()?;
        let is_same = status.stx_ino == inode
            && sys::device(&status) == fs.device()
            && node.is_on_mount(status.stx_mnt_id)
            && status.stx_nlink != 0;
        is_same.then_some(OpenedEntry {
            node,
            status,
            change_count,
        })
    }
}
