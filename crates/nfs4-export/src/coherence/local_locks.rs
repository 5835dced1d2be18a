//! The server's handle on a file's mirrored byte-range locks, which exclude local programs' locks.
//!
//! It pins the file, and calls the node's `LockMirror`. Its `pin` lock comes before the mirror's.

use crate::error::{Error, Result};
use crate::fs::{LockMirror, LockedRange, Node, OpenAccess, Pin};
use crate::threads::Wait;
use parking_lot::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// The union of all clients' locks on one file. Dropping it releases them. It does nothing until it is
/// [prepared](crate::Exports::prepare_locks).
#[derive(Debug, Default)]
pub struct LocalLocks {
    pin: Mutex<Option<Pin>>,
    /// The three flags are written under `pin`, and read without it. The mirror keeps its own state,
    /// so code that takes only the mirror's lock never reads them.
    is_attached: AtomicBool,
    needs_writer: AtomicBool,
    may_wait: AtomicBool,
}

impl LocalLocks {
    /// Whether it can take read locks, and for `Write` write locks too.
    pub fn is_prepared(&self, access: OpenAccess) -> bool {
        self.is_attached.load(SeqCst) && (access != OpenAccess::Write || self.needs_writer())
    }

    /// Whether locking and unlocking may wait for the file system.
    pub fn may_wait(&self) -> bool {
        self.may_wait.load(SeqCst)
    }

    /// Locks a range, or changes the type of its lock, without queueing for it. The error is the local
    /// lock that is in the way, or `None` for lack of resources.
    pub fn lock(&self, range: LockedRange) -> Result<(), Option<LockedRange>> {
        let pin = self.pin.lock();
        pin.as_ref().map_or(Ok(()), |it| mirror(it).lock(range))
    }

    /// Unlocks the bytes from `first` to `last`, inclusive.
    pub fn unlock(&self, first: u64, last: u64) {
        if let Some(pin) = self.pin.lock().as_ref().filter(|_| first <= last) {
            mirror(pin).unlock(pin.node(), first, last);
        }
    }

    /// Returns false if the file's descriptor is not open yet.
    pub(crate) fn attach(&self, node: &Node, access: OpenAccess, wait: Wait) -> Result<bool> {
        if self.is_prepared(access) {
            return Ok(true);
        }
        let mut pin = wait.lock(&self.pin).ok_or(Error::WouldBlock)?;
        if !(node.descriptors().mirror()).attach(node, &mut pin, access, wait)? {
            return Ok(false);
        }
        self.may_wait.store(!node.fs().is_local(), SeqCst);
        let is_for_writes = access == OpenAccess::Write;
        self.needs_writer.fetch_or(is_for_writes, SeqCst);
        self.is_attached.store(true, SeqCst);
        Ok(true)
    }

    /// Whether it has been prepared for write locks.
    pub fn needs_writer(&self) -> bool {
        self.needs_writer.load(SeqCst)
    }

    /// Lets the file's writer be closed, if all `held` locks are read locks. No lock may be taken
    /// meanwhile. Does nothing while the mirror is busy.
    pub fn stop_needing_writer(&self, held: impl Iterator<Item = LockedRange>) {
        let read_lock = |it: LockedRange| (!it.write).then_some(it.first..=it.last);
        if let Some(read_locks) = held.map(read_lock).collect()
            && let Some(pin) = self.pin.try_lock()
            && let Some(pin) = &*pin
            && mirror(pin).stop_needing_writer(read_locks)
        {
            self.needs_writer.store(false, SeqCst);
        }
    }

    /// Releases the locks and the file, until it is prepared again.
    pub fn detach(&self) {
        let pin = self.take_pin(&mut self.pin.lock());
        if let Some(pin) = pin {
            mirror(&pin).detach();
        }
    }

    /// Like `detach`, once everything has been unlocked, and without a system call. Does nothing while
    /// the mirror is busy.
    pub fn detach_unlocked(&self) {
        if let Some(mut pin) = self.pin.try_lock()
            && let Some(_descriptor) = pin.as_ref().and_then(|it| mirror(it).try_detach())
        {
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

fn mirror(pin: &Pin) -> &LockMirror {
    pin.node().descriptors().mirror()
}

impl Drop for LocalLocks {
    fn drop(&mut self) {
        self.detach();
    }
}
