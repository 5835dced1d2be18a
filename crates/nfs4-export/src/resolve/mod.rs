//! Between handles and files, within one subtree.
//!
//! `Resolver` finds a handle's file in the cache, or with `open_by_handle_at`, or else through the
//! name index. The index is only a hint: the file that it leads to is checked against the handle,
//! and if it leads nowhere the subtree is searched, under a lock for each subtree (`search/`).
//! `identify.rs` goes the other way.

mod covered_inodes;
mod handle_memory;
mod identify;
mod open_subtree;
mod opened_names;
mod prune;
mod search;
mod subtree;

pub(crate) use identify::{ListedFile, OpenEntry, open_entry};
pub(crate) use open_subtree::{CHECK_INTERVAL, OpenSubtree};
pub(crate) use opened_names::DirectoryStamp;
pub(crate) use subtree::Subtree;

use crate::cache::NodeCache;
use crate::error::{Error, Result};
use crate::fs::{Node, OpenedFile};
use crate::handle::{Handle, InodeKey, Signer};
use crate::name_index::NameIndex;
use crate::records::Dentry;
use crate::state_dir::StateDir;
use crate::sys::{self, ENTRY_FLAGS, STAY_INSIDE};
use crate::threads::Wait;
use covered_inodes::CoveredInodes;
use handle_memory::HandleMemory;
use opened_names::OpenedNames;
use rustix::fs::Statx;
use search::ScanCache;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

/// A shortage of descriptors or a disk error must not pass for a file that is not there.
pub(crate) fn unless_absent<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error @ (Error::Delay | Error::Io)) => Err(error),
        other => Ok(other.ok()),
    }
}

/// A file whose descriptor is not open for writing.
fn opened_file(fd: OwnedFd, status: Statx, handle: Handle) -> OpenedFile {
    OpenedFile {
        fd,
        read_write: false,
        status,
        handle,
    }
}

pub(crate) struct Resolver {
    signer: Signer,
    state_dir: Arc<StateDir>,
    covered_inodes: CoveredInodes,
    opened_names: OpenedNames,
    listed_handles: HandleMemory,
    names: Arc<NameIndex>,
    scans: ScanCache,
    cache: Arc<NodeCache>,
}

impl Resolver {
    pub(crate) fn new(
        signer: Signer,
        state_dir: Arc<StateDir>,
        names: Arc<NameIndex>,
        cache: Arc<NodeCache>,
    ) -> Self {
        Self {
            signer,
            state_dir,
            covered_inodes: CoveredInodes::default(),
            opened_names: OpenedNames::default(),
            listed_handles: HandleMemory::default(),
            names,
            scans: ScanCache::default(),
            cache,
        }
    }

    pub(crate) fn find_in(
        &self,
        subtree: &OpenSubtree,
        handle: &Handle,
        wait: Wait,
    ) -> Result<Node> {
        // The disk may have been unmounted when the handle was verified.
        let handle = &handle.with_fs_ids_of(&subtree.root);
        if *handle == subtree.root {
            return Ok(subtree.root_node.clone());
        }
        if let Some(node) = self.cached_on(subtree.mount_id, handle, wait)? {
            return Ok(node);
        }
        if wait == Wait::Never {
            return Err(Error::WouldBlock);
        }
        // An open file that has no name can be reached only through the mount that it was opened on.
        let is_on_this_fs = |node: &Node| Arc::ptr_eq(node.fs(), &subtree.fs);
        let open = self.open_file(handle).filter(is_on_this_fs);
        if let Some(node) = open.as_ref().filter(|it| it.is_known_to_be_removed()) {
            return Ok(node.clone());
        }
        match self.find_on(subtree, handle) {
            Err(Error::Stale) => open.ok_or(Error::Stale),
            found => found,
        }
    }

    /// The cached node, if it is on `mount`. Equal subtrees are not enough, since an export can move to
    /// another mount.
    pub(crate) fn cached_on(
        &self,
        mount: u64,
        handle: &Handle,
        wait: Wait,
    ) -> Result<Option<Node>> {
        let cached = self.cached(handle, wait)?;
        let node = cached.filter(|it| it.is_on_mount(mount));
        Ok(node.map(|node| node.with_handle(handle)))
    }

    pub(crate) fn open_file(&self, handle: &Handle) -> Option<Node> {
        let node = self.cache.get(&handle.key())?;
        (node.is_open() && node.handle().shares_subtree_with(handle)).then_some(node)
    }

    fn find_on(&self, subtree: &Subtree, handle: &Handle) -> Result<Node> {
        self.cache.make_room(&subtree.fs, Wait::allowed())?;
        let found = match subtree.fs.opens_by_handle() {
            true => unless_absent(self.open_by_handle(subtree, handle))?.ok_or(Error::Stale)?,
            false => self.locate(subtree, handle)?,
        };
        let is_open = || self.cache.get(&handle.key()).is_some_and(|it| it.is_open());
        if found.handle != *handle || (found.status.stx_nlink == 0 && !is_open()) {
            return Err(Error::Stale);
        }
        Ok(self.cache.get_or_insert(found, &subtree.fs))
    }

    fn open_by_handle(&self, subtree: &Subtree, handle: &Handle) -> Result<OpenedFile> {
        let fd = sys::open_by_handle(subtree.directory.as_fd(), &handle.kernel_handle())?;
        let status = sys::status_of(fd.as_fd())?;
        self.identify_as(subtree.root.origin(), &subtree.fs, fd, status)
    }

    /// Finds a file by name: where the name index last saw it, or else by a search.
    pub(crate) fn locate(&self, subtree: &Subtree, handle: &Handle) -> Result<OpenedFile> {
        if *handle == subtree.root {
            return Ok(subtree.open_root()?);
        }
        let key = handle.key();
        if self.names.was_just_removed(key) {
            return Err(Error::Stale);
        }
        let expected_inode = || match subtree.fs.registry() {
            Some(registry) => registry.expected_inode(handle),
            None => Ok(Some(key.inode)),
        };
        expected_inode()?;
        match unless_absent(self.follow_hints(subtree, key))? {
            Some(found) if found.handle == *handle => Ok(found),
            // The inode number has passed to another file.
            Some(found) if found.status.stx_ino == key.inode && !subtree.fs.is_overlay() => {
                Err(Error::Stale)
            }
            _ => self.search(subtree, handle, expected_inode()?),
        }
    }

    /// Opens the file that is now where the name index last saw `key`.
    fn follow_hints(&self, subtree: &Subtree, key: InodeKey) -> Result<OpenedFile> {
        let (origin, mut parent) = (subtree.root.origin(), subtree.root.key().inode);
        let path = self.names.path_from(parent, key).ok_or(Error::NoEnt)?;
        let mut reached: Option<OwnedFd> = None;
        for (name, depth) in path.iter().zip(1..) {
            let directory = reached.as_ref().unwrap_or(&subtree.directory).as_fd();
            let fd = sys::open_at(directory, &**name, ENTRY_FLAGS, STAY_INSIDE)?;
            // Directories are identified only for records, which know a file by its parent's number.
            if depth < path.len() && subtree.fs.registry().is_none() {
                reached = Some(fd);
                continue;
            }
            let status = sys::status_of(fd.as_fd())?;
            let dentry = Dentry {
                directory,
                parent,
                name,
            };
            let found = self.identify(origin, &subtree.fs, Some(dentry), fd, status, |_| true)?;
            if depth == path.len() {
                return Ok(found);
            }
            (parent, reached) = (found.status.stx_ino, Some(found.fd));
        }
        Err(Error::NoEnt)
    }
}
