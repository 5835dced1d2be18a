//! The exports table in force.

mod clones;
mod examiner;
mod export_path;
mod history;
mod loader;
mod mount_parent;
mod open_subtrees;
mod pseudo_fs;
mod real_path;
mod referrals;
mod snapshot;
mod subtree_lru;

pub(crate) use examiner::has_mount_point;
pub(crate) use export_path::{ExportRoot, PathTarget};
pub(crate) use history::RootHistory;
pub(crate) use open_subtrees::OpenSubtree;
pub(crate) use pseudo_fs::PseudoFs;
pub use referrals::{AbsentFs, FsPresence};
pub(crate) use snapshot::{Export, PseudoNode, TableSnapshot};
pub(crate) use subtree_lru::SubtreeLru;
