//! Clients' byte-range locks on one file, as OFD locks on its descriptor. They move when the descriptor
//! is replaced.
//!
//! The kernel keeps a file's locks in a list, and FUSE and cluster file systems ask elsewhere, so the
//! mutex can be held for long. A call that must not wait only tries it.

use super::{Descriptor, Error, Node, OpenAccess, Pin, Result};
use crate::instruments::run_hook;
use crate::threads::{Wait, this_thread_may_wait};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use parking_lot::Mutex;
use rangemap::RangeInclusiveSet;
use std::sync::Arc;

/// The kernel has no bytes beyond this, so no local lock can be in the way there.
const LAST_OFFSET: u64 = i64::MAX as u64;

/// How often to try for a lock whose conflicting lock is gone before it can be reported.
const ATTEMPTS: usize = 16;

/// The bytes from `first` to `last`, inclusive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LockedRange {
    pub first: u64,
    pub last: u64,
    pub write: bool,
}

#[derive(Default)]
pub(crate) struct LockMirror(Mutex<MirrorState>);

#[derive(Default)]
struct MirrorState {
    descriptor: Option<Arc<Descriptor>>,
    /// A file's new `LocalLocks` can be prepared before its last one has been dropped.
    users: usize,
    needs_writer: bool,
    /// Kept for as long as the descriptor can be replaced, which is until it needs to write.
    read_locks: RangeInclusiveSet<u64>,
}

impl MirrorState {
    /// Gives the descriptor to its last user. The node keeps it too, and the cache closes it.
    fn leave(&mut self) -> Option<Arc<Descriptor>> {
        self.users -= 1;
        (self.users == 0).then(|| std::mem::take(self).descriptor)?
    }
}

impl LockMirror {
    pub(crate) fn descriptor(&self) -> Option<Arc<Descriptor>> {
        self.0.lock().descriptor.clone()
    }

    /// With `Wait::Never`, a mirror that is busy counts as used.
    pub(super) fn is_unused(&self, wait: Wait) -> bool {
        wait.lock(&self.0).is_some_and(|it| it.descriptor.is_none())
    }

    pub(super) fn needs_writer(&self) -> bool {
        self.0.lock().needs_writer
    }

    pub(crate) fn has_moved_from(&self, old: &Arc<Descriptor>) -> bool {
        (self.0.lock().descriptor.as_ref()).is_some_and(|it| !Arc::ptr_eq(it, old))
    }

    /// Counts the references to the file's descriptor, other than the mirror's.
    pub(super) fn references_beside_own(&self, descriptor: &Arc<Descriptor>) -> usize {
        let mirror = self.0.lock();
        Arc::strong_count(descriptor) - usize::from(mirror.descriptor.is_some())
    }

    /// Moves the locks to `new`, and runs `then` before any can change. Read locks do not conflict, so
    /// each is held throughout.
    pub(super) fn move_to<T>(&self, new: &Arc<Descriptor>, then: impl FnOnce() -> T) -> Result<T> {
        let mirror = &mut *self.0.lock();
        if let Some(old) = &mirror.descriptor {
            if mirror.needs_writer {
                return Err(Error::Delay);
            }
            for range in mirror.read_locks.iter() {
                set(new, libc::F_RDLCK, *range.start(), *range.end()).map_err(|_| Error::Delay)?;
            }
            release(old, 0, u64::MAX);
            mirror.descriptor = Some(Arc::clone(new));
        }
        Ok(then())
    }

    /// Starts to use the descriptor of `node`, unless that is not open. A new user gets a `pin`.
    pub(crate) fn attach(
        &self,
        node: &Node,
        pin: &mut Option<Pin>,
        access: OpenAccess,
        wait: Wait,
    ) -> Result<bool> {
        let mut mirror = wait.lock(&self.0).ok_or(Error::WouldBlock)?;
        let Some(descriptor) = node.descriptors().cached(access) else {
            return Ok(false);
        };
        if pin.is_none() {
            *pin = Some(node.pin()?);
            mirror.users += 1;
        }
        mirror.descriptor = Some(descriptor);
        if access == OpenAccess::Write {
            mirror.needs_writer = true;
            mirror.read_locks.clear();
        }
        Ok(true)
    }

    /// Ends one user's use. The last user releases all locks.
    pub(crate) fn detach(&self) {
        let mut mirror = self.0.lock();
        if let Some(descriptor) = mirror.leave() {
            release(&descriptor, 0, u64::MAX);
        }
    }

    /// Like `detach` when nothing is locked, but gives `None` if the mirror is busy.
    pub(crate) fn try_detach(&self) -> Option<Option<Arc<Descriptor>>> {
        Some(self.0.try_lock()?.leave())
    }

    pub(crate) fn lock(&self, range: LockedRange) -> Result<(), Option<LockedRange>> {
        let mirror = &mut *self.0.lock();
        let descriptor = mirror.descriptor.as_ref().ok_or(None)?;
        if range.write && !mirror.needs_writer {
            return Err(None);
        }
        for _ in 0..ATTEMPTS {
            match set(descriptor, range.kind(), range.first, range.last) {
                Ok(()) => {
                    if !mirror.needs_writer && range.first <= range.last {
                        mirror.read_locks.insert(range.first..=range.last);
                    }
                    return Ok(());
                }
                Err(Errno::EAGAIN | Errno::EACCES) => {
                    if let Some(conflict) = conflicting_lock(descriptor, range).map_err(|_| None)? {
                        return Err(Some(conflict));
                    }
                }
                Err(_) => break,
            }
        }
        Err(None)
    }

    pub(crate) fn unlock(&self, node: &Node, first: u64, last: u64) {
        let mut mirror = self.0.lock();
        if this_thread_may_wait() {
            let _ = run_hook!(node.fs(), Unlock { file: node.key() });
        }
        mirror.read_locks.remove(first..=last);
        if let Some(descriptor) = &mirror.descriptor {
            release(descriptor, first, last);
        }
    }

    /// Does nothing, and says so, if the mirror is busy or has another user.
    pub(crate) fn stop_needing_writer(&self, read_locks: RangeInclusiveSet<u64>) -> bool {
        match self.0.try_lock() {
            Some(mut mirror) if mirror.needs_writer && mirror.users == 1 => {
                (mirror.needs_writer, mirror.read_locks) = (false, read_locks);
                true
            }
            _ => false,
        }
    }
}

impl LockedRange {
    fn kind(self) -> libc::c_int {
        match self.write {
            true => libc::F_WRLCK,
            false => libc::F_RDLCK,
        }
    }
}

/// The part of a range that the kernel knows, if any.
fn request(kind: libc::c_int, first: u64, last: u64) -> Option<libc::flock> {
    (first <= last.min(LAST_OFFSET)).then(|| libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: first as _,
        l_len: match last {
            LAST_OFFSET.. => 0,
            _ => (last - first + 1) as _,
        },
        l_pid: 0,
    })
}

fn set(file: &Descriptor, kind: libc::c_int, first: u64, last: u64) -> nix::Result<()> {
    request(kind, first, last).map_or(Ok(()), |lock| {
        fcntl(file, FcntlArg::F_OFD_SETLK(&lock)).map(drop)
    })
}

fn release(file: &Descriptor, first: u64, last: u64) {
    if let Err(errno) = set(file, libc::F_UNLCK, first, last) {
        tracing::warn!("a range stays locked against local programs: {errno}");
    }
}

/// A local lock that is in the way of `range`.
pub(crate) fn conflicting_lock(
    file: &Descriptor,
    range: LockedRange,
) -> nix::Result<Option<LockedRange>> {
    let Some(mut lock) = request(range.kind(), range.first, range.last) else {
        return Ok(None);
    };
    fcntl(file, FcntlArg::F_OFD_GETLK(&mut lock))?;
    let (kind, first) = (libc::c_int::from(lock.l_type), lock.l_start as u64);
    Ok((kind != libc::F_UNLCK).then(|| LockedRange {
        first,
        last: match lock.l_len {
            0 => u64::MAX,
            length => first + (length as u64 - 1),
        },
        write: kind == libc::F_WRLCK,
    }))
}
