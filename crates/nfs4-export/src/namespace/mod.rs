//! What clients see: the exports, the pseudo directories that lead to them, and the mounts and
//! subvolumes inside them.
//!
//! Every directory on the path of an export is a `PseudoNode`. A client that comes to one enters
//! the export there if it may. Otherwise it stays in the export that it is in, or, outside all
//! exports, sees a pseudo directory that lists only what leads to its own. Start at `entry.rs` and
//! `resolve.rs`. The only locks of `Namespace` are in `crossing_locks.rs`.

mod crossing;
mod crossing_locks;
mod entry;
mod resolve;
mod subtrees;

pub(crate) use subtrees::{SubtreeFinder, SubtreeOpener};

use crate::cache::NodeCache;
use crate::error::Result;
use crate::export_table::ExportTable;
use crate::fs::{MountTable, Node};
use crate::handle::Signer;
use crate::resolve::Resolver;
use crate::state_dir::StateDir;
use crossing_locks::{CrossingLocks, CrossingTarget};
use std::sync::Arc;

pub(crate) struct Namespace {
    table: Arc<ExportTable>,
    subtrees: Arc<SubtreeFinder>,
    mounts: Arc<MountTable>,
    resolver: Arc<Resolver>,
    signer: Signer,
    cache: Arc<NodeCache>,
    state_dir: Arc<StateDir>,
    crossing_locks: CrossingLocks,
}

impl Namespace {
    pub(crate) fn new(
        table: Arc<ExportTable>,
        subtrees: Arc<SubtreeFinder>,
        mounts: Arc<MountTable>,
        resolver: Arc<Resolver>,
        signer: Signer,
        cache: Arc<NodeCache>,
        state_dir: Arc<StateDir>,
    ) -> Self {
        Self {
            table,
            subtrees,
            mounts,
            resolver,
            signer,
            cache,
            state_dir,
            crossing_locks: CrossingLocks::default(),
        }
    }

    /// Runs a call that may wait for the file system of `node`, which is not the caller's own.
    pub(crate) fn wait_for_other_fs<T>(
        &self,
        node: &Node,
        call: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let target = CrossingTarget::FileSystem(node.key().file_system);
        self.crossing_locks.run(target, call)
    }
}
