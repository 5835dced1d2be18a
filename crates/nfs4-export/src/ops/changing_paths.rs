//! The paths of the directories that are being made or renamed, until that has been reported.
//!
//! A change waits only for earlier ones, and has all its update locks by then. So no waits form a
//! cycle. It waits only within its file system, so that one that hangs holds up no other.

use arc_swap::ArcSwap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

#[derive(Default)]
pub(super) struct ChangingPaths(ArcSwap<Vec<Arc<Change>>>);

struct Change {
    file_system: u64,
    paths: Vec<PathBuf>,
    ended: OnceLock<()>,
}

/// Until it is dropped, the reports of changes beneath its paths wait.
pub(super) struct Published<'a> {
    all: &'a ChangingPaths,
    change: Arc<Change>,
}

impl Change {
    fn covers(&self, file_system: u64, path: &Path) -> bool {
        self.file_system == file_system && self.paths.iter().any(|it| path.starts_with(it))
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.paths
            .iter()
            .any(|it| other.covers(self.file_system, it))
            || other
                .paths
                .iter()
                .any(|it| self.covers(other.file_system, it))
    }
}

impl ChangingPaths {
    /// Returns once no other change is under way above or beneath the paths that `read` gives.
    pub(super) fn publish(
        &self,
        file_system: u64,
        read: impl Fn() -> Vec<PathBuf>,
    ) -> Published<'_> {
        loop {
            let (paths, ended) = (read(), OnceLock::new());
            let change = Arc::new(Change {
                file_system,
                paths,
                ended,
            });
            let earlier = (self.0).rcu(|all| Vec::from_iter(all.iter().chain([&change]).cloned()));
            let published = Published { all: self, change };
            for other in earlier.iter().filter(|it| it.overlaps(&published.change)) {
                other.ended.wait();
            }
            // A directory above may have moved meanwhile. From now on it would wait.
            if read() == published.change.paths {
                return published;
            }
        }
    }

    /// Waits for a change at or above one of `paths`. Returns whether there was one.
    pub(super) fn wait_for_one_above(&self, file_system: u64, paths: [Option<&Path>; 2]) -> bool {
        let is_above = |it: &&Arc<Change>| {
            paths
                .iter()
                .flatten()
                .any(|path| it.covers(file_system, path))
        };
        let change = self.0.load().iter().find(is_above).cloned();
        if let Some(change) = &change {
            change.ended.wait();
        }
        change.is_some()
    }
}

impl Drop for Published<'_> {
    fn drop(&mut self) {
        let is_other = |it: &&Arc<Change>| !Arc::ptr_eq(it, &self.change);
        (self.all.0).rcu(|all| Vec::from_iter(all.iter().filter(is_other).cloned()));
        let _ = self.change.ended.set(());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

    #[test]
    fn only_what_lies_beneath_a_change_waits_for_it() {
        let (all, has_ended) = (ChangingPaths::default(), AtomicBool::new(false));
        let moving = all.publish(1, || vec!["/a/old".into(), "/a/new".into()]);
        drop(all.publish(1, || vec!["/a/other".into()]));
        drop(all.publish(2, || vec!["/a/old/mount".into()]));
        assert!(!all.wait_for_one_above(1, ["/a", "/a/older"].map(|it| Some(Path::new(it)))));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                all.wait_for_one_above(1, [None, Some(Path::new("/a/new/inner"))]);
                assert!(has_ended.load(SeqCst));
            });
            scope.spawn(|| {
                let _above = all.publish(1, || vec!["/a".into()]);
                assert!(has_ended.load(SeqCst));
            });
            std::thread::sleep(std::time::Duration::from_millis(20));
            has_ended.store(true, SeqCst);
            drop(moving);
        });
        assert!(all.0.load().is_empty());
    }
}
