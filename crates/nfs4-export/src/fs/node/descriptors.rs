//! The descriptor through which a file is read, written, locked and leased.
//!
//! A file has one, because a lease counts every other open as a conflict, the server's own too.
//! It is read-only until something needs to write, and is then replaced.

use super::{Node, SharedSlot};
use crate::cache::OpenAccess;
use crate::coherence::MirrorState;
use crate::error::{Error, Result};
use crate::fs::atime::AtimeOption;
use crate::fs::budget::DescriptorPermit;
use crate::fs::{DeferredDrop, Filesystem, OnDisk};
use crate::instruments::run_hook;
use crate::ops::Exports;
use crate::threads::{Wait, debug_assert_may_wait};
use crate::{durability, sys};
use parking_lot::{Mutex, MutexGuard};
use rustix::fs::{self, Mode, OFlags};
use rustix::io::Errno;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// How long a guard waits for calls in progress to let go of a descriptor that is in its way.
const RELEASE_TIMEOUT: Duration = Duration::from_millis(2);

/// A descriptor that counts against the server's limit.
pub(crate) struct Descriptor {
    file: DeferredDrop<File>,
    pub(crate) can_write: bool,
    _permit: Option<DescriptorPermit>,
    pub(crate) atime: AtimeOption,
}

struct File {
    fd: OwnedFd,
    /// Set if it can outlive its place in a node, in the hands of a call on any thread.
    fs: Option<Arc<Filesystem>>,
}

impl OnDisk for File {
    fn disk(&self) -> Option<&Filesystem> {
        self.fs.as_deref()
    }
}

impl Descriptor {
    fn replaceable(fd: OwnedFd, can_write: bool, fs: &Arc<Filesystem>) -> Arc<Self> {
        Arc::new(Self {
            file: DeferredDrop::new(File {
                fd,
                fs: Some(Arc::clone(fs)),
            }),
            can_write,
            atime: AtimeOption::default(),
            _permit: Some(DescriptorPermit::to(fs)),
        })
    }

    pub(crate) fn new(fd: OwnedFd, can_write: bool, fs: &Filesystem) -> Arc<Self> {
        Arc::new(Self {
            file: DeferredDrop::new(File { fd, fs: None }),
            can_write,
            _permit: Some(DescriptorPermit::to(fs)),
            atime: AtimeOption::default(),
        })
    }

    /// One that is no file's, and so takes no room in the cache.
    pub(crate) fn uncounted(fd: OwnedFd) -> Arc<Self> {
        Arc::new(Self {
            file: DeferredDrop::new(File { fd, fs: None }),
            can_write: false,
            _permit: None,
            atime: AtimeOption::default(),
        })
    }
}

impl AsFd for Descriptor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.fd.as_fd()
    }
}

/// All are opened with the server's rights, for all callers to share: each must be checked.
pub(crate) struct Descriptors {
    /// `O_PATH`, except that of a new file, which starts out as `current` too.
    pub(crate) base: Arc<Descriptor>,
    current: SharedSlot<Descriptor>,
    /// For another user's file that a server without privileges may write but not read.
    write_only: SharedSlot<Descriptor>,
    opening: Mutex<()>,
    /// Whether a read-only `current` answers for the writes of an earlier descriptor.
    has_retired_writer: AtomicBool,
    pub(crate) mirror: Mutex<MirrorState>,
    /// Whether there has been I/O since the last sweep.
    was_used: AtomicBool,
    /// Whether a sweep has left them to a thread that closes files.
    is_claimed: AtomicBool,
}

impl Descriptors {
    pub(crate) fn new(base: Arc<Descriptor>) -> Self {
        Self {
            current: SharedSlot::new(base.can_write.then(|| Arc::clone(&base))),
            base,
            write_only: SharedSlot::new(None),
            opening: Mutex::new(()),
            has_retired_writer: AtomicBool::new(false),
            mirror: Mutex::default(),
            was_used: AtomicBool::new(true),
            is_claimed: AtomicBool::new(false),
        }
    }

    /// The descriptor, if it is open and can read, and with `write` can write as well.
    pub(crate) fn cached(&self, write: bool) -> Option<Arc<Descriptor>> {
        if !self.was_used.load(Relaxed) {
            self.was_used.store(true, Relaxed);
        }
        let current = self.current.get();
        current.filter(|current| current.can_write || !write)
    }

    /// Whether any is open that `access` does not need.
    pub(crate) fn exceed(&self, access: OpenAccess) -> bool {
        let is_unneeded = |it: Arc<Descriptor>| access == OpenAccess::None || it.can_write;
        access != OpenAccess::Write
            && (self.current.get().is_some_and(is_unneeded) || self.write_only.get().is_some())
    }

    /// Whether the anchor is still the descriptor that made the file.
    pub(crate) fn is_base_open(&self) -> bool {
        self.current
            .get()
            .is_some_and(|it| Arc::ptr_eq(&it, &self.base))
    }

    /// Succeeds for one sweep at a time, if there has been no I/O since the sweep before.
    pub(crate) fn claim_if_idle(&self) -> bool {
        !self.was_used.swap(false, Relaxed) && !self.is_claimed.swap(true, Relaxed)
    }

    pub(crate) fn end_claim(&self) {
        self.is_claimed.store(false, Relaxed);
    }

    /// Like `count`, this is no use of the descriptors.
    pub(crate) fn has_writer(&self) -> bool {
        self.exceed(OpenAccess::Read)
    }

    pub(crate) fn count(&self) -> usize {
        let is_own = |it: Arc<Descriptor>| !Arc::ptr_eq(&it, &self.base);
        let others = [&self.current, &self.write_only].into_iter();
        1 + others.filter(|it| it.get().is_some_and(is_own)).count()
    }

    pub(crate) fn cached_writer(&self) -> Option<Arc<Descriptor>> {
        self.write_only.get().or_else(|| self.cached(true))
    }
}

/// The sole right to open a file, or to replace its descriptor. It is held across disk waits.
pub(crate) struct Opener<'a> {
    node: &'a Node,
    _lock: MutexGuard<'a, ()>,
}

impl<'a> Opener<'a> {
    pub(crate) fn of(node: &'a Node) -> Self {
        debug_assert_may_wait();
        let _lock = node.descriptors().opening.lock();
        Self { node, _lock }
    }

    pub(crate) fn try_of(node: &'a Node) -> Option<Self> {
        let _lock = node.descriptors().opening.try_lock()?;
        Some(Self { node, _lock })
    }

    /// Closes what neither the file's hold, up to `at_most`, nor its lease, its locks or its
    /// unsynced writes need. Fails with `Delay` while a call is using it.
    pub(crate) fn close_beyond(&self, at_most: OpenAccess, wait: Wait) -> Result<()> {
        let (node, descriptors) = (self.node, self.node.descriptors());
        let access = node.open_state().get().min(at_most);
        if access == OpenAccess::Write || node.lease_state().get().is_some() {
            return Ok(());
        }
        let is_synced = node.sync_state().is_idle();
        if descriptors.write_only.get().is_some() {
            if !is_synced {
                return Err(Error::Delay);
            }
            descriptors.write_only.replace(None);
        }
        let is_unlocked = || match wait {
            Wait::Never => (descriptors.mirror.try_lock()).is_some_and(|it| !it.is_in_use()),
            Wait::Allowed(_) => !descriptors.mirror.lock().is_in_use(),
        };
        if access == OpenAccess::None && is_synced && is_unlocked() {
            return self.close_current(0, || !node.is_open(), wait);
        }
        let is_writer = descriptors.cached(true).is_some();
        match (is_writer, wait) {
            (false, _) => Ok(()),
            (true, Wait::Never) => Err(Error::WouldBlock),
            (true, Wait::Allowed(_)) => self.stop_writing().map(drop),
        }
    }

    pub(crate) fn close_leased_writer(&self) -> Result<()> {
        let descriptors = self.node.descriptors();
        if descriptors.cached(true).is_none() || descriptors.mirror.lock().is_in_use() {
            return Ok(());
        }
        self.close_current(
            1,
            || self.node.open_state().get() != OpenAccess::Write,
            Wait::allowed(),
        )
    }

    /// `leases` counts the references that stay, and are left with a descriptor that does nothing.
    fn close_current(
        &self,
        leases: usize,
        is_unneeded: impl Fn() -> bool,
        wait: Wait,
    ) -> Result<()> {
        let (node, descriptors) = (self.node, self.node.descriptors());
        // Whoever wants the descriptor now finds none, and waits to become the opener.
        let Some(old) = descriptors.current.replace(None) else {
            return Ok(());
        };
        let others = leases + usize::from(Arc::ptr_eq(&old, &descriptors.base));
        let is_unused = || Arc::strong_count(&old) <= 1 + others;
        let close = || {
            if wait != Wait::Never {
                wait_until(is_unused)?;
            }
            if !(is_unused() && is_unneeded() && node.sync_state().is_idle()) {
                return Err(Error::Delay);
            }
            if others != 0 {
                // Other threads are using its number.
                sys::redirect(&old.file.fd, node.reopen(OFlags::PATH)?.as_fd())?;
            }
            Ok(())
        };
        close().inspect_err(|_| drop(descriptors.current.replace(Some(Arc::clone(&old)))))
    }

    /// The file's descriptor, able to read, and with `write` to write as well.
    pub(crate) fn open(&self, write: bool) -> Result<Arc<Descriptor>> {
        let descriptors = self.node.descriptors();
        if let Some(current) = descriptors.cached(write) {
            return Ok(current);
        }
        if let Some(lease_state) = self.node.lease_state().get() {
            // No lease on a read-only descriptor survives an open for writing.
            lease_state.break_for_server();
        }
        let new = self.open_anew(if write { OFlags::RDWR } else { OFlags::RDONLY })?;
        if descriptors.has_retired_writer.load(Relaxed)
            && let Some(old) = descriptors.cached(false)
        {
            self.collect_error(&old);
        }
        let mut mirror = descriptors.mirror.lock();
        mirror.move_to(&new)?;
        let old = descriptors.current.replace(Some(Arc::clone(&new)));
        drop(mirror);
        drop(old);
        Ok(new)
    }

    /// A descriptor that can write if the server may, once the one before it has been closed.
    pub(crate) fn open_alone(&self) -> Result<Arc<Descriptor>> {
        let old = self.node.descriptors().cached(false);
        let old = old.filter(|old| !old.can_write);
        let old = old.map(|old| Arc::downgrade(&old)).unwrap_or_default();
        let Ok(new) = self.open(true) else {
            return self.open(false);
        };
        wait_until(|| old.strong_count() == 0)?;
        Ok(new)
    }

    /// A descriptor that cannot write, unless write locks need one that can.
    pub(crate) fn stop_writing(&self) -> Result<Arc<Descriptor>> {
        let descriptors = self.node.descriptors();
        let Some(old) = descriptors.cached(true) else {
            return self.open(false);
        };
        if descriptors.mirror.lock().needs_writer() {
            return Ok(old);
        }
        let new = self.open_anew(OFlags::RDONLY)?;
        // Whoever wants the descriptor now finds none, and waits to become the opener.
        descriptors.current.replace(None);
        let retired = self.retire_writer(&old, &new);
        let current = if retired.is_ok() { new } else { old };
        descriptors.current.replace(Some(Arc::clone(&current)));
        retired.map(|()| current)
    }

    fn retire_writer(&self, old: &Arc<Descriptor>, new: &Arc<Descriptor>) -> Result<()> {
        let descriptors = self.node.descriptors();
        let is_base = Arc::ptr_eq(old, &descriptors.base);
        wait_until(|| {
            let mirror = descriptors.mirror.lock();
            Arc::strong_count(old) == 1 + usize::from(is_base) + usize::from(mirror.is_in_use())
        })?;
        self.collect_error(old);
        descriptors.has_retired_writer.store(true, Relaxed);
        let path = is_base.then(|| self.node.reopen(OFlags::PATH));
        let path = path.transpose()?;
        descriptors.mirror.lock().move_to(new)?;
        if let Some(path) = path {
            // Other threads are using the anchor's number. This fails only for a bad one.
            let _ = sys::redirect(&old.file.fd, path.as_fd());
        }
        Ok(())
    }

    /// Follows the opening of a new descriptor, which may not be told of an earlier writeback error.
    fn collect_error(&self, old: &Descriptor) {
        let reported = self.node.fs().take_writeback_error(old.as_fd());
        // A failure reaches clients as a new write verifier.
        let _ = durability::record(self.node, reported.map_err(Error::from));
    }

    fn open_anew(&self, access: OFlags) -> Result<Arc<Descriptor>> {
        let fd = match self.node.reopen(access) {
            Err(Errno::ACCESS) => self.reopen_as_owner(access),
            opened => Ok(opened?),
        }?;
        let can_write = access != OFlags::RDONLY;
        Ok(Descriptor::replaceable(fd, can_write, self.node.fs()))
    }

    /// An owner may use an open file whatever its mode. A server without privileges can honour
    /// that only by granting itself the right for a moment.
    fn reopen_as_owner(&self, access: OFlags) -> Result<OwnedFd> {
        let node = self.node;
        let mut rights = Mode::RUSR;
        rights.set(Mode::WUSR, access != OFlags::RDONLY);
        let _update = node.lock_for_update();
        let mode = Mode::from_raw_mode(node.status()?.stx_mode.into());
        node.set_mode(mode | rights).map_err(|_| Error::Access)?;
        let opened = node.reopen(access);
        node.set_mode(mode)?;
        Ok(opened?)
    }
}

fn wait_until(condition: impl Fn() -> bool) -> Result<()> {
    let deadline = Instant::now() + RELEASE_TIMEOUT;
    while !condition() {
        if Instant::now() >= deadline {
            return Err(Error::Delay);
        }
        std::thread::sleep(RELEASE_TIMEOUT / 20);
    }
    Ok(())
}

/// Syncs a file without caching a descriptor for it. Returns `None` if it cannot be opened.
pub(crate) fn fsync(node: &Node) -> Option<rustix::io::Result<()>> {
    let descriptors = node.descriptors();
    // The writer was open before any write, so it is sure to be told of a writeback error.
    if let Some(writer) = descriptors.cached_writer() {
        return Some(fs::fsync(writer));
    }
    let opener = Opener::of(node);
    if let Some(current) = descriptors.cached(false) {
        drop(opener);
        let synced = fs::fsync(current);
        // Whoever is replacing the descriptor may have taken its error, and yet to record it.
        drop(Opener::of(node));
        return Some(synced);
    }
    let opened = node.reopen(OFlags::RDONLY);
    drop(opener);
    opened.ok().map(fs::fsync)
}

impl Exports {
    /// The file's descriptor, able to read, and with `write` to write as well.
    pub(crate) fn descriptor(&self, node: &Node, write: bool) -> Result<Arc<Descriptor>> {
        match node.descriptors().cached(write) {
            Some(current) => Ok(current),
            None => self.opener(node)?.open(write),
        }
    }

    pub(crate) fn writer(&self, node: &Node) -> Result<Arc<Descriptor>> {
        let writer = self.shared_writer(node)?;
        node.require_writable_mount()?;
        Ok(writer)
    }

    fn shared_writer(&self, node: &Node) -> Result<Arc<Descriptor>> {
        let descriptors = node.descriptors();
        if let Some(writer) = descriptors.cached_writer() {
            return Ok(writer);
        }
        let opener = self.opener(node)?;
        if let Some(writer) = descriptors.cached_writer() {
            return Ok(writer);
        }
        match opener.open(true) {
            Err(Error::Access) => {
                let writer = opener.open_anew(OFlags::WRONLY)?;
                descriptors.write_only.replace(Some(Arc::clone(&writer)));
                Ok(writer)
            }
            opened => opened,
        }
    }

    fn opener<'a>(&self, node: &'a Node) -> Result<Opener<'a>> {
        self.cache.make_room_to_open(node)?;
        run_hook!(node.fs(), Open { file: node.key() })?;
        Ok(Opener::of(node))
    }
}
