//! Scans between two searches. They outlast their subtrees, and keep no file system busy.

use super::scan::TreeScan;
use crate::handle::{InodeKey, SubtreeId};
use crate::resolve::Subtree;
use crate::sys::DeviceNumber;
use parking_lot::Mutex;
use std::time::{Duration, Instant};

const KEPT_FOR: Duration = Duration::from_secs(600);
/// The latest scan is kept whatever its size.
const MAX_SCANS: usize = 256;
const MAX_BYTES: usize = 128 << 20;

/// An export, a subtree, its root and its device. Watches end before a device number is used again.
type Key = (u64, SubtreeId, InodeKey, DeviceNumber);

fn key_of(subtree: &Subtree) -> Key {
    let (root, device) = (&subtree.root, subtree.fs.device());
    (root.export_id(), root.subtree_id(), root.key(), device)
}

/// Oldest first. Ending watches takes a while, so no scan is dropped under the lock.
#[derive(Default)]
pub(crate) struct ScanCache(Mutex<indexmap::IndexMap<Key, (Box<TreeScan>, Instant)>>);

impl ScanCache {
    pub(super) fn take(&self, subtree: &Subtree) -> Box<TreeScan> {
        let kept = self.0.lock().shift_remove(&key_of(subtree));
        kept.map(|(scan, _)| scan).unwrap_or_default()
    }

    pub(super) fn keep(&self, subtree: &Subtree, scan: Box<TreeScan>) {
        let replaced = (self.0.lock()).insert(key_of(subtree), (scan, Instant::now()));
        drop(replaced);
        self.trim();
    }

    pub(crate) fn trim(&self) {
        let (mut kept, mut bytes) = (self.0.lock(), 0);
        let latest_first = kept.values().rev().take(MAX_SCANS).enumerate();
        let staying = latest_first.take_while(|(index, (scan, since))| {
            bytes += scan.bytes();
            since.elapsed() < KEPT_FOR && (*index == 0 || bytes <= MAX_BYTES)
        });
        let excess = kept.len() - staying.count();
        let dropped: Vec<_> = kept.drain(..excess).collect();
        drop(kept);
        drop(dropped);
    }
}
