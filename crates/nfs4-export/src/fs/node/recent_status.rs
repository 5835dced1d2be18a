//! Letting the operations of one request share a `statx`.

use super::{DeferredDrop, Inode, Node, Result};
use crate::change::of_fine_ctime;
use crate::sys::CtimeKind;
use crate::threads::Wait;
use parking_lot::Mutex;
use rustix::fs::Statx;
use std::sync::{Arc, Weak};

/// The attributes that a request has last read of a local file.
///
/// They are read again after any change through the server, and when a lease begins or ends. A local
/// change that they lack was made after the request arrived, so its client cannot expect to see it.
/// That stops being true once the request has taken a lock, so [`forget`](Self::forget) them before any
/// operation that does more than report on the file.
#[derive(Default, derive_more::Debug)]
#[debug("RecentStatus")]
pub struct RecentStatus(Mutex<Option<Reading>>);

struct Reading {
    /// Weak, so that the file can be closed.
    file: Weak<DeferredDrop<Inode>>,
    change_count: u64,
    status: Statx,
}

impl RecentStatus {
    pub fn forget(&mut self) {
        *self.0.get_mut() = None;
    }

    pub fn replace(&self, newer: Self) {
        *self.0.lock() = newer.0.into_inner();
    }

    /// `change_count` must be from before `status` was read.
    pub(crate) fn keep(&self, node: &Node, change_count: u64, status: &Statx) {
        if node.fs().is_local() && node.is_on_first_mount() {
            *self.0.lock() = Some(Reading {
                file: Arc::downgrade(&node.0),
                change_count,
                status: *status,
            });
        }
    }

    pub(crate) fn get(&self, node: &Node) -> Option<Statx> {
        let kept = self.0.lock();
        let reading = kept.as_ref()?;
        let is_current = reading.file.as_ptr() == Arc::as_ptr(&node.0)
            && reading.change_count == node.change_count()
            && node.is_on_first_mount()
            && !node.is_removed();
        is_current.then_some(reading.status)
    }

    /// Like [`Node::status`].
    pub(crate) fn status(&self, node: &Node) -> Result<Statx> {
        if let Some(status) = self.get(node) {
            return Ok(status);
        }
        let change_count = node.change_count();
        (node.status()).inspect(|status| self.keep(node, change_count, status))
    }

    /// Like [`Node::status_and_change_attribute`].
    pub(crate) fn status_and_change_attribute(
        &self,
        node: &Node,
        wait: Wait,
    ) -> Result<(Statx, u64)> {
        if node.fs().properties().ctime == CtimeKind::Fine {
            return (self.status(node)).map(|status| (status, of_fine_ctime(&status)));
        }
        // Other change attributes are read under a lock, and depend on the time of the reading.
        let change_count = node.change_count();
        let read = node.status_and_change_attribute(wait);
        read.inspect(|(status, _)| self.keep(node, change_count, status))
    }
}
