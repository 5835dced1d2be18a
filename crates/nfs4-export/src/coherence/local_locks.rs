//! The mirror of clients' byte-range locks in the kernel, where local programs meet them.
//!
//! They are OFD locks on the file's one descriptor, and move when that is replaced. The kernel
//! keeps a file's locks in a list, and FUSE and cluster file systems ask elsewhere, so the mutexes
//! here can be held for long. What must not wait only tries them.

use crate::error::{Error, Result};
use crate::fs::{Descriptor, Node, Pin};
use crate::instruments::run_hook;
use crate::ops::Exports;
use crate::threads::{MayWait, Wait, this_thread_may_wait};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use parking_lot::{Mutex, MutexGuard};
use rangemap::RangeInclusiveSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

/// The kernel has no bytes beyond this, so no local lock can be in the way there.
const LAST_OFFSET: u64 = i64::MAX as u64;
/// How often to try for a lock whose obstacle is gone before it can be named.
const ATTEMPTS: usize = 16;

/// The bytes from `first` to `last`, inclusive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LockedRange {
    pub first: u64,
    pub last: u64,
    pub write: bool,
}

/// The union of all clients' locks on one file. Dropping it releases them. It does nothing until
/// it is [prepared](Exports::prepare_locks).
#[derive(Debug, Default)]
pub struct LocalLocks {
    pin: Mutex<Option<Pin>>,
    /// These are written under `pin`, and read without it.
    is_attached: AtomicBool,
    needs_writer: AtomicBool,
    may_wait: AtomicBool,
}

#[derive(Default)]
pub(crate) struct MirrorState {
    descriptor: Option<Arc<Descriptor>>,
    /// A file's new `LocalLocks` can be prepared before its last one has been dropped.
    users: usize,
    needs_writer: bool,
    /// Kept for as long as the descriptor can be replaced, which is until it needs to write.
    read_locks: RangeInclusiveSet<u64>,
}

impl MirrorState {
    pub(crate) fn is_in_use(&self) -> bool {
        self.descriptor.is_some()
    }

    pub(crate) fn needs_writer(&self) -> bool {
        self.needs_writer
    }

    /// Gives the descriptor to its last user. The node keeps it too, and the cache closes it.
    fn leave(&mut self) -> Option<Arc<Descriptor>> {
        self.users -= 1;
        (self.users == 0).then(|| std::mem::take(self).descriptor)?
    }

    /// Read locks do not conflict, so each is held throughout.
    pub(crate) fn move_to(&mut self, new: &Arc<Descriptor>) -> Result<()> {
        let Some(old) = &self.descriptor else {
            return Ok(());
        };
        if self.needs_writer {
            return Err(Error::Delay);
        }
        for range in self.read_locks.iter() {
            set(new, libc::F_RDLCK, *range.start(), *range.end()).map_err(|_| Error::Delay)?;
        }
        release(old, 0, u64::MAX);
        self.descriptor = Some(Arc::clone(new));
        Ok(())
    }
}

impl LocalLocks {
    /// Whether it can take read locks, and with `write` write locks too.
    pub fn is_prepared(&self, write: bool) -> bool {
        self.is_attached.load(SeqCst) && (!write || self.needs_writer())
    }

    /// Whether locking and unlocking may wait for the file system.
    pub fn may_wait(&self) -> bool {
        self.may_wait.load(SeqCst)
    }

    /// Locks a range, or changes the type of its lock, without queueing for it. The error is the local
    /// lock that is in the way, or `None` for lack of resources.
    pub fn lock(&self, range: LockedRange) -> std::result::Result<(), Option<LockedRange>> {
        let pin = self.pin.lock();
        let Some(pin) = &*pin else {
            return Ok(());
        };
        let mirror = &mut *pin.node().descriptors().mirror.lock();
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
                    if let Some(conflict) = conflict(descriptor, range).map_err(|_| None)? {
                        return Err(Some(conflict));
                    }
                }
                Err(_) => break,
            }
        }
        Err(None)
    }

    /// Unlocks the bytes from `first` to `last`, inclusive.
    pub fn unlock(&self, first: u64, last: u64) {
        let pin = self.pin.lock();
        let Some(pin) = pin.as_ref().filter(|_| first <= last) else {
            return;
        };
        let mut mirror = pin.node().descriptors().mirror.lock();
        if this_thread_may_wait() {
            let file = pin.node().key();
            let _ = run_hook!(pin.node().fs(), Unlock { file: file });
        }
        mirror.read_locks.remove(first..=last);
        if let Some(descriptor) = &mirror.descriptor {
            release(descriptor, first, last);
        }
    }

    /// Succeeds if the file's descriptor is open already.
    fn attach(&self, node: &Node, write: bool, wait: Wait) -> Result<bool> {
        if self.is_prepared(write) {
            return Ok(true);
        }
        let mut pin = lock(&self.pin, wait)?;
        let mut mirror = lock(&node.descriptors().mirror, wait)?;
        let Some(descriptor) = node.descriptors().cached(write) else {
            return Ok(false);
        };
        if pin.is_none() {
            *pin = Some(node.pin()?);
            mirror.users += 1;
        }
        mirror.descriptor = Some(descriptor);
        if write {
            mirror.needs_writer = true;
            mirror.read_locks.clear();
        }
        self.may_wait.store(!node.fs().is_local(), SeqCst);
        self.needs_writer.fetch_or(write, SeqCst);
        self.is_attached.store(true, SeqCst);
        Ok(true)
    }

    /// Whether it has been prepared for write locks.
    pub fn needs_writer(&self) -> bool {
        self.needs_writer.load(SeqCst)
    }

    /// Lets the file's writer be closed, if all that is `held` is for reading. No lock may be taken
    /// meanwhile. It does nothing while the mirror is busy.
    pub fn stop_needing_writer(&self, held: impl Iterator<Item = LockedRange>) {
        let read_lock = |it: LockedRange| (!it.write).then_some(it.first..=it.last);
        if let Some(read_locks) = held.map(read_lock).collect()
            && let Some(pin) = self.pin.try_lock()
            && let Some(pin) = &*pin
            && let Some(mut mirror) = pin.node().descriptors().mirror.try_lock()
            && mirror.needs_writer
            && mirror.users == 1
        {
            (mirror.needs_writer, mirror.read_locks) = (false, read_locks);
            self.needs_writer.store(false, SeqCst);
        }
    }

    /// Releases the locks and the file, until it is prepared again.
    pub fn detach(&self) {
        let Some(pin) = self.take_pin(&mut self.pin.lock()) else {
            return;
        };
        let mut mirror = pin.node().descriptors().mirror.lock();
        if let Some(descriptor) = mirror.leave() {
            release(&descriptor, 0, u64::MAX);
        }
    }

    /// The same once everything has been unlocked, which takes no system call. It does nothing while
    /// the mirror is busy.
    pub fn detach_unlocked(&self) {
        let Some(mut pin) = self.pin.try_lock() else {
            return;
        };
        let mirror = (pin.as_ref()).and_then(|it| it.node().descriptors().mirror.try_lock());
        if let Some(_descriptor) = mirror.map(|mut it| it.leave()) {
            self.take_pin(&mut pin);
        }
    }

    fn take_pin(&self, pin: &mut Option<Pin>) -> Option<Pin> {
        for flag in [&self.is_attached, &self.needs_writer, &self.may_wait] {
            flag.store(false, SeqCst);
        }
        pin.take()
    }
}

fn lock<T>(mutex: &Mutex<T>, wait: Wait) -> Result<MutexGuard<'_, T>> {
    match wait {
        Wait::Never => mutex.try_lock().ok_or(Error::WouldBlock),
        Wait::Allowed(_) => Ok(mutex.lock()),
    }
}

impl Drop for LocalLocks {
    fn drop(&mut self) {
        self.detach();
    }
}

impl Exports {
    /// Lets `locks` take read locks on a file, and with `write` write locks too. It pins the file.
    pub fn prepare_locks(
        &self,
        locks: &LocalLocks,
        node: &Node,
        write: bool,
        wait: Wait,
    ) -> Result<()> {
        node.require_regular()?;
        // Holding the descriptor keeps a guard from replacing it again.
        let mut _opened = None;
        while !locks.attach(node, write, wait)? {
            if wait == Wait::Never {
                return Err(Error::WouldBlock);
            }
            _opened = Some(self.descriptor(node, write)?);
        }
        Ok(())
    }

    /// A local program's lock that is in the way of `range`. The file's own [`LocalLocks`] never
    /// count, whether or not they are given.
    pub fn test_local_lock(
        &self,
        _locks: Option<&LocalLocks>,
        node: &Node,
        range: LockedRange,
        may_wait: MayWait,
    ) -> Result<Option<LockedRange>> {
        may_wait.check();
        node.require_regular()?;
        let mirror = &node.descriptors().mirror;
        loop {
            let attached = mirror.lock().descriptor.clone();
            let descriptor = attached.map_or_else(|| self.descriptor(node, false), Ok)?;
            let found = conflict(&descriptor, range).map_err(std::io::Error::from)?;
            // Clients' locks that have moved to another descriptor meanwhile look like local ones.
            let has_moved = |it: &Arc<Descriptor>| !Arc::ptr_eq(it, &descriptor);
            if found.is_none() || !mirror.lock().descriptor.as_ref().is_some_and(has_moved) {
                return Ok(found);
            }
        }
    }
}

impl LockedRange {
    fn kind(self) -> libc::c_int {
        if self.write {
            libc::F_WRLCK
        } else {
            libc::F_RDLCK
        }
    }
}

/// The part of a range that the kernel knows, if any.
fn request(kind: libc::c_int, first: u64, last: u64) -> Option<libc::flock> {
    (first <= last.min(LAST_OFFSET)).then(|| libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: first as _,
        l_len: if last >= LAST_OFFSET {
            0
        } else {
            (last - first + 1) as _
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

fn conflict(file: &Descriptor, range: LockedRange) -> nix::Result<Option<LockedRange>> {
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
