//! Opening, replacing and closing a file's descriptor, under its `opening` lock.

use crate::error::{Error, Result};
use crate::fs::OpenAccess::{self, Read, Write};
use crate::fs::{Descriptor, Node};
use crate::threads::{Wait, debug_assert_may_wait};
use parking_lot::MutexGuard;
use rustix::fs::{self, Mode, OFlags};
use rustix::io::Errno;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// How long to wait for calls in progress to drop a descriptor that must be closed or replaced.
const RELEASE_TIMEOUT: Duration = Duration::from_millis(2);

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

    /// Closes the descriptors that are needed neither by the file's opens, up to `at_most`, nor by its
    /// lease, its locks or its unsynced writes. Fails with `Delay` while a call is using one.
    pub(crate) fn close_beyond(&self, at_most: OpenAccess, wait: Wait) -> Result<()> {
        let (node, descriptors) = (self.node, self.node.descriptors());
        let access = node.open_state().get().min(at_most);
        if access == Write || node.lease().is_some() {
            return Ok(());
        }
        let is_synced = node.sync_state().is_idle();
        if descriptors.write_only.get().is_some() {
            if !is_synced {
                return Err(Error::Delay);
            }
            descriptors.write_only.replace(None);
        }
        if access == OpenAccess::None && is_synced && descriptors.mirror.is_unused(wait) {
            return self.close_current(0, || !node.is_open(), wait);
        }
        let is_writer = descriptors.cached(Write).is_some();
        match (is_writer, wait) {
            (false, _) => Ok(()),
            (true, Wait::Never) => Err(Error::WouldBlock),
            (true, Wait::Allowed(_)) => self.stop_writing().map(drop),
        }
    }

    pub(crate) fn close_leased_writer(&self) -> Result<()> {
        let (descriptors, wait) = (self.node.descriptors(), Wait::allowed());
        if descriptors.cached(Write).is_none() || !descriptors.mirror.is_unused(wait) {
            return Ok(());
        }
        self.close_current(1, || self.node.open_state().get() != Write, wait)
    }

    /// `leases` counts the references that stay. They are left with an `O_PATH` descriptor.
    fn close_current(
        &self,
        leases: usize,
        is_unneeded: impl Fn() -> bool,
        wait: Wait,
    ) -> Result<()> {
        let (node, descriptors) = (self.node, self.node.descriptors());
        // A call that wants the descriptor now finds none, and waits for the `opening` lock.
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
                // Other threads are using the descriptor's number, so it cannot be closed.
                old.redirect(node.reopen(OFlags::PATH)?.as_fd())?;
            }
            Ok(())
        };
        close().inspect_err(|_| drop(descriptors.current.replace(Some(Arc::clone(&old)))))
    }

    /// The file's descriptor, able to read, and for `Write` to write as well.
    pub(crate) fn open(&self, access: OpenAccess) -> Result<Arc<Descriptor>> {
        let descriptors = self.node.descriptors();
        if let Some(current) = descriptors.cached(access) {
            return Ok(current);
        }
        if let Some(lease) = self.node.lease() {
            // No lease on a read-only descriptor survives an open for writing.
            lease.break_for_server();
        }
        let new = match access {
            Write => self.open_anew(OFlags::RDWR)?,
            _ => self.open_anew(OFlags::RDONLY)?,
        };
        if descriptors.has_retired_writer.load(Relaxed)
            && let Some(old) = descriptors.cached(Read)
        {
            self.collect_error(&old);
        }
        let replace = || descriptors.current.replace(Some(Arc::clone(&new)));
        drop(descriptors.mirror.move_to(&new, replace)?);
        Ok(new)
    }

    /// Gives a descriptor that can write if the server may, after the read-only one has been closed.
    pub(crate) fn open_alone(&self) -> Result<Arc<Descriptor>> {
        let old = self.node.descriptors().cached(Read);
        let old = old.filter(|old| !old.can_write);
        let old = old.map(|old| Arc::downgrade(&old)).unwrap_or_default();
        let Ok(new) = self.open(Write) else {
            return self.open(Read);
        };
        wait_until(|| old.strong_count() == 0)?;
        Ok(new)
    }

    /// A descriptor that cannot write, unless write locks need one that can.
    pub(crate) fn stop_writing(&self) -> Result<Arc<Descriptor>> {
        let descriptors = self.node.descriptors();
        let Some(old) = descriptors.cached(Write) else {
            return self.open(Read);
        };
        if descriptors.mirror.needs_writer() {
            return Ok(old);
        }
        let new = self.open_anew(OFlags::RDONLY)?;
        // A call that wants the descriptor now finds none, and waits for the `opening` lock.
        descriptors.current.replace(None);
        let retired = self.retire_writer(&old, &new);
        let current = if retired.is_ok() { new } else { old };
        descriptors.current.replace(Some(Arc::clone(&current)));
        retired.map(|()| current)
    }

    fn retire_writer(&self, old: &Arc<Descriptor>, new: &Arc<Descriptor>) -> Result<()> {
        let descriptors = self.node.descriptors();
        let is_base = Arc::ptr_eq(old, &descriptors.base);
        wait_until(|| descriptors.mirror.references_beside_own(old) == 1 + usize::from(is_base))?;
        self.collect_error(old);
        descriptors.has_retired_writer.store(true, Relaxed);
        let path = is_base.then(|| self.node.reopen(OFlags::PATH));
        let path = path.transpose()?;
        descriptors.mirror.move_to(new, || ())?;
        if let Some(path) = path {
            // Other threads are using the base descriptor's number. This fails only for a bad number.
            let _ = old.redirect(path.as_fd());
        }
        Ok(())
    }

    /// Takes the old descriptor's writeback error, which a descriptor opened later may not be told of.
    fn collect_error(&self, old: &Descriptor) {
        // A failure reaches clients as a new write verifier.
        if let Err(errno) = self.node.fs().take_writeback_error(old.as_fd()) {
            self.node.note_sync_failure(errno.into());
        }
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

    /// A descriptor that can write. It is write-only if the server may not read the file.
    pub(crate) fn open_writer(&self) -> Result<Arc<Descriptor>> {
        let descriptors = self.node.descriptors();
        let cached = descriptors.cached_writer();
        match cached.map_or_else(|| self.open(Write), Ok) {
            Err(Error::Access) => {}
            opened => return opened,
        }
        let writer = self.open_anew(OFlags::WRONLY)?;
        descriptors.write_only.replace(Some(Arc::clone(&writer)));
        Ok(writer)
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

impl Node {
    /// Syncs the file without caching a descriptor for it. Returns `None` if it cannot be opened.
    pub(crate) fn fsync(&self) -> Option<rustix::io::Result<()>> {
        // The writer was open before any write, so it is sure to be told of a writeback error.
        if let Some(writer) = self.descriptors().cached_writer() {
            return Some(fs::fsync(writer));
        }
        let opener = Opener::of(self);
        if let Some(current) = self.descriptors().cached(Read) {
            drop(opener);
            let synced = fs::fsync(current);
            // A thread that is replacing the descriptor may have taken its error, and not yet recorded it.
            drop(Opener::of(self));
            return Some(synced);
        }
        let opened = self.reopen(OFlags::RDONLY);
        drop(opener);
        opened.ok().map(fs::fsync)
    }
}
