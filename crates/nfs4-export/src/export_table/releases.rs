//! The paths that an administrator is releasing, or has just released.

use crate::fs::{FileLocation, Node, PathScope};
use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// For how long after a release nothing there is delegated, so that a snapshot can be taken.
const WITHHELD_FOR: Duration = Duration::from_secs(30);
/// For how long after a release no request opens its mounts again, so that `umount` can succeed.
const CLOSED_FOR: Duration = Duration::from_secs(2);

/// Requests read it without a lock. It is `None` while there is no release.
#[derive(Default)]
pub(crate) struct Releases(ArcSwapOption<Vec<Arc<Release>>>);

pub(crate) struct Release {
    pub(crate) scope: Arc<PathScope>,
    closed_mounts: ArcSwapOption<FxHashSet<u64>>,
    ended: Mutex<Option<Instant>>,
}

impl Releases {
    pub(crate) fn begin(&self, scope: Arc<PathScope>) -> Arc<Release> {
        let release = Arc::new(Release {
            scope,
            closed_mounts: ArcSwapOption::empty(),
            ended: Mutex::default(),
        });
        self.0.rcu(|all| {
            let earlier = all.iter().flat_map(|it| it.iter());
            Some(Arc::new(earlier.chain([&release]).cloned().collect()))
        });
        release
    }

    /// Call it about once a second.
    pub(crate) fn forget_old(&self) {
        if self.0.load().is_some() {
            self.0.rcu(|all| {
                let all = all.iter().flat_map(|it| it.iter());
                let recent = Vec::from_iter(all.filter(|it| it.is_within(WITHHELD_FOR)).cloned());
                (!recent.is_empty()).then(|| Arc::new(recent))
            });
        }
    }

    /// Whether a file must not be delegated now.
    pub(crate) fn withholds(&self, node: &Node) -> bool {
        self.0.load().as_ref().is_some_and(|all| {
            let location = FileLocation::of(node);
            (all.iter()).any(|it| it.scope.may_contain(node.mount_id(), location.as_ref()))
        })
    }

    /// Whether the mount that a path lies on must not be opened now.
    pub(crate) fn keeps_closed(&self, path: &Path) -> bool {
        let keeps_closed = |release: &Arc<Release>| {
            let (mounts, mount) = (release.closed_mounts.load(), release.scope.mount_at(path));
            (mounts.as_ref().zip(mount)).is_some_and(|(all, it)| all.contains(&it))
                && release.is_within(CLOSED_FOR)
        };
        (self.0.load().as_ref()).is_some_and(|all| all.iter().any(keeps_closed))
    }
}

impl Release {
    pub(crate) fn keep_closed(&self, mounts: FxHashSet<u64>) {
        self.closed_mounts.store(Some(Arc::new(mounts)));
    }

    pub(crate) fn end(&self) {
        *self.ended.lock() = Some(Instant::now());
    }

    fn is_within(&self, time: Duration) -> bool {
        self.ended.lock().is_none_or(|it| it.elapsed() < time)
    }
}
