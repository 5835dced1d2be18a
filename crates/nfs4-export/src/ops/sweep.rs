//! Keeping descriptors and pins within bounds: reporting on them, closing idle descriptors, cached
//! files and subtrees, and releasing unmounted disks.

use super::close::close_unneeded;
use super::*;
use crate::cache::DescriptorShortage;
use crate::fs::Mounts;
use crate::threads::known_not_to_wait;
use std::time::Duration;

/// For how long open files keep a disk that has been lazily unmounted, in case it comes right back.
const REMOUNT_TIMEOUT: Duration = Duration::from_secs(2);

impl Exports {
    /// Call it about once a second. Gives the files on disks that have been unmounted, whose pins
    /// should be dropped.
    pub fn sweep(&self, read_state: impl Fn(InodeKey) -> OpenAccess) -> Vec<InodeKey> {
        let (mut lost, mut busy_mounts) = (Vec::new(), rustc_hash::FxHashSet::default());
        let in_use =
            |node: &Node| node.outlives_name() || node.descriptors().exceed(OpenAccess::None);
        // A list of nodes would keep all of them from being evicted meanwhile.
        let files = self.cache.filter_map(|it| in_use(it).then(|| it.key()));
        // The mount table is read after the list, so that it has the mount of each listed file.
        let mounts = known_not_to_wait(|| self.mounts.current(Wait::allowed())).ok();
        let mut unmounted = self.mounts.scan_unmounted();
        for node in files.iter().filter_map(|key| self.cache.peek(key)) {
            let is_lost = mounts.as_ref().is_some_and(|mounts| {
                !mounts.contains(node.mount_id())
                    && (node.fs().is_superseded()
                        || (unmounted.time_of(node.mount_id()) >= REMOUNT_TIMEOUT
                            && !stays_without_mount(&node, mounts)))
            });
            if is_lost {
                node.open_state().refresh(|| OpenAccess::None);
                node.idleness().make_oldest();
                lost.push(node.key());
            } else if node.open_state().refresh(|| read_state(node.key())) != OpenAccess::None {
                busy_mounts.insert(node.mount_id());
            }
        }
        drop(unmounted);
        let is_unmounted =
            |node: &Node| (mounts.as_ref()).is_some_and(|it| !it.contains(node.mount_id()));
        // The cache closes here only the files whose close cannot wait.
        known_not_to_wait(|| self.cache.sweep(is_unmounted));

        let has_too_many = |node: &Node| node.descriptors().exceed(node.open_state().get());
        for node in self.cache.nodes_where(has_too_many) {
            if node.descriptors().claim_if_idle() {
                node.fs().pools().closers().submit(Box::new(move || {
                    // The next sweep tries again.
                    let _ = close_unneeded(&node, OpenAccess::Write);
                    node.descriptors().end_claim();
                }));
            }
        }
        self.subtree_lru.close_idle_subtrees(busy_mounts);
        self.table.releases().forget_old();
        self.mount_checks.tick();
        lost
    }

    /// How many descriptors are cached or pinned.
    pub fn open_descriptors(&self) -> usize {
        self.context.budget().descriptors()
    }

    /// How many more files can be [pinned](crate::Node::pin) for state that has been granted.
    pub fn pins_left(&self) -> usize {
        self.context.budget().pins_left()
    }

    /// Call it about once a second. It finds out whose files to evict first, and tells whether
    /// descriptors have run short since the last call.
    pub fn review_descriptors(
        &self,
        has_lapsed: impl Fn(u64) -> bool,
    ) -> Option<DescriptorShortage> {
        self.cache.review(&self.filesystems, has_lapsed)
    }
}

/// Whether a file's disk is still mounted somewhere, or nothing could find the file again.
fn stays_without_mount(node: &Node, mounts: &Mounts) -> bool {
    let fs = node.fs();
    mounts.has_device(fs.device())
        || mounts.contains(fs.latest_mount())
        || node.is_known_to_be_removed()
}
