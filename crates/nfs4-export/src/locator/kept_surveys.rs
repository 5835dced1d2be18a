//! Surveys between two searches. They outlast their branches, and keep no file system busy.

use super::survey::Survey;
use crate::InodeKey;
use crate::handle::BranchId;
use crate::namespace::Branch;
use indexmap::IndexMap;
use parking_lot::Mutex;
use std::time::{Duration, Instant};

const KEPT_FOR: Duration = Duration::from_secs(600);
/// The latest is kept in any case.
const MOST_SURVEYS: usize = 256;
const MOST_BYTES: usize = 128 << 20;

/// An export, a branch, its root and its device. Watches end before a device number is used again.
type Key = (u64, BranchId, InodeKey, (u32, u32));

fn key_of(branch: &Branch) -> Key {
    let (root, device) = (&branch.root, branch.volume.device);
    (root.export_id(), root.branch_id(), root.key(), device)
}

/// Oldest first. Ending watches takes a while, so no survey is dropped under the lock.
#[derive(Default)]
pub(super) struct KeptSurveys(Mutex<IndexMap<Key, (Box<Survey>, Instant)>>);

impl KeptSurveys {
    pub(super) fn take(&self, branch: &Branch) -> Box<Survey> {
        let kept = self.0.lock().shift_remove(&key_of(branch));
        kept.map(|(survey, _)| survey).unwrap_or_default()
    }

    pub(super) fn keep(&self, branch: &Branch, survey: Box<Survey>) {
        let replaced = (self.0.lock()).insert(key_of(branch), (survey, Instant::now()));
        drop(replaced);
        self.trim();
    }

    pub(super) fn trim(&self) {
        let (mut kept, mut bytes) = (self.0.lock(), 0);
        let latest_first = kept.values().rev().take(MOST_SURVEYS).enumerate();
        let staying = latest_first.take_while(|(index, (survey, since))| {
            bytes += survey.bytes();
            since.elapsed() < KEPT_FOR && (*index == 0 || bytes <= MOST_BYTES)
        });
        let excess = kept.len() - staying.count();
        let dropped: Vec<_> = kept.drain(..excess).collect();
        drop(kept);
        drop(dropped);
    }
}
