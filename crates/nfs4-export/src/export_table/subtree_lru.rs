//! Closing the subtrees that no request has used lately, so that their mounts are not kept busy.

use super::open_subtrees::OpenSubtrees;
use crate::cache::NodeCache;
use crate::resolve::{OpenSubtree, Resolver, Subtree};
use crate::sys::FileType;
use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use std::os::fd::AsFd;
use std::sync::{Arc, Weak};

/// The open subtrees of all exports, so that a sweep never visits an idle export.
pub(crate) struct SubtreeLru {
    open: Mutex<Vec<(Weak<OpenSubtrees>, Weak<OpenSubtree>)>>,
    limit: usize,
    resolver: Arc<Resolver>,
    cache: Arc<NodeCache>,
}

type Entry = (Arc<OpenSubtrees>, Arc<OpenSubtree>);

impl SubtreeLru {
    /// Each subtree's root takes one of the cache's `descriptors`, and must leave room for files.
    pub(crate) fn new(descriptors: usize, resolver: Arc<Resolver>, cache: Arc<NodeCache>) -> Self {
        Self {
            open: Mutex::default(),
            limit: descriptors * 5 / 8,
            resolver,
            cache,
        }
    }

    fn take(&self) -> Vec<Entry> {
        let open = std::mem::take(&mut *self.open.lock()).into_iter();
        open.filter_map(|(export, subtree)| export.upgrade().zip(subtree.upgrade()))
            .filter(|(export, subtree)| export.contains(subtree))
            .collect()
    }

    /// Returns how many subtrees are open now.
    fn add(&self, entries: &[Entry]) -> usize {
        let weak = |(export, subtree): &Entry| (Arc::downgrade(export), Arc::downgrade(subtree));
        let mut open = self.open.lock();
        open.extend(entries.iter().map(weak));
        open.len()
    }

    /// Adds a subtree to its export. Past the limit, the least recently used subtrees are closed.
    pub(crate) fn keep_open(
        &self,
        export: &Arc<OpenSubtrees>,
        subtree: Subtree,
    ) -> rustix::io::Result<Arc<OpenSubtree>> {
        let root = self.cache.get_or_insert(subtree.open_root()?, &subtree.fs);
        let subtree = OpenSubtree::new(subtree, root);
        export.insert(&subtree);
        let entry = (Arc::clone(export), Arc::clone(&subtree));
        if self.add(&[entry]) > self.limit {
            self.close_least_used(|_| self.limit - self.limit / 16);
        }
        Ok(subtree)
    }

    /// Closes a quarter of the subtrees, for when the process has no descriptor left.
    pub(super) fn close_some_subtrees(&self) {
        self.close_least_used(|open| open - open / 4);
    }

    fn close_least_used(&self, to_keep: impl FnOnce(usize) -> usize) {
        let mut open = self.take();
        open.sort_by_cached_key(|(_, subtree)| subtree.last_use());
        let excess = open.len().saturating_sub(to_keep(open.len()));
        let closing = open.extract_if(..excess, |(_, subtree)| subtree.may_be_closed());
        let closing = closing.collect();
        self.add(&open);
        self.close_subtrees(closing);
    }

    /// Each mount that open files keep busy anyway keeps one subtree, so that the descriptor of its
    /// `Filesystem` can move there.
    pub(crate) fn close_idle_subtrees(&self, mut busy_mounts: FxHashSet<u64>) {
        let open = self.take();
        let count = open.len();
        let (idle, in_use): (Vec<_>, _) = open.into_iter().partition(|(_, it)| {
            it.is_idle(count) && !(is_directory(it) && busy_mounts.remove(&it.mount_id))
        });
        self.add(&in_use);
        self.close_subtrees(idle);
        let in_use: Vec<_> = in_use.into_iter().map(|(_, subtree)| subtree).collect();
        self.resolver.prune_names(&in_use);
        leave_idle_mounts(in_use);
    }

    /// Also closes those that are in use. Their last user then closes their descriptors.
    pub(crate) fn close_subtrees_where(&self, is_wanted: impl Fn(&OpenSubtree) -> bool) {
        let (closing, others): (Vec<_>, _) =
            self.take().into_iter().partition(|it| is_wanted(&it.1));
        self.add(&others);
        closing
            .iter()
            .for_each(|(_, subtree)| subtree.note_released());
        self.close_subtrees(closing);
        leave_idle_mounts(others.into_iter().map(|(_, subtree)| subtree).collect());
    }

    fn close_subtrees(&self, subtrees: Vec<Entry>) {
        for (export, subtree) in subtrees {
            export.remove(&subtree);
            self.resolver.note_root(&subtree);
            // Closing may wait for the disk, and finishes a lazy unmount.
            let (closers, root) = (subtree.fs.pools().closers(), subtree.root.key());
            if let Some(subtree) = Arc::into_inner(subtree).map(OpenSubtree::into_subtree) {
                let node = self.cache.take_unused(&root);
                closers.submit(Box::new(move || drop((node, subtree))));
            }
        }
    }
}

fn is_directory(subtree: &OpenSubtree) -> bool {
    subtree.root_node.file_type() == FileType::Directory
}

/// A file system that is mounted twice must not keep one mount busy for the other's sake.
fn leave_idle_mounts(in_use: Vec<Arc<OpenSubtree>>) {
    let mut settled: FxHashSet<_> = (in_use.iter())
        .filter(|it| it.mount_id == it.fs.directory_mount())
        .map(|it| it.fs.fs_ids().key)
        .collect();
    for subtree in in_use {
        if is_directory(&subtree) && settled.insert(subtree.fs.fs_ids().key) {
            subtree.fs.pools().closers().submit(Box::new(move || {
                (subtree.fs).move_to(subtree.directory.as_fd(), subtree.mount_id);
            }));
        }
    }
}
