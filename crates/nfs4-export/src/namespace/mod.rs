//! What clients see: the exports, the pseudo directories that lead to them, and the mounts and
//! subvolumes inside them.
//!
//! Every directory on the path of an export is a [`PseudoNode`]. A client that comes to one enters the
//! export there if it may. Otherwise it stays in the export that it is in, or, outside all exports,
//! sees a pseudo directory that lists only what leads to its own.
//!
//! An export is a path. Requests check that it still leads to the directory that is open, and
//! examine it again if not, so a disk that hangs holds up only those who use it.

mod covered;
mod crossing;
mod crossing_locks;
mod resolve;
mod subtrees;

pub(crate) use crossing::OpenEntry;
pub(crate) use crossing_locks::{CrossingLocks, CrossingTarget};

use crate::handle::Handle;
use crate::policy::{ExportSpec, Options};
use std::path::PathBuf;
use std::sync::Arc;

/// An export that is being served.
#[derive(Clone)]
#[non_exhaustive]
pub struct ServedExport {
    pub spec: Arc<ExportSpec>,
    pub root: Handle,
    /// The options under which a client's squashed root user cannot write its root, if the last
    /// reload has changed the export.
    pub shuts_out_root: Option<Options>,
}

/// An export that is not there now.
#[non_exhaustive]
pub struct UnavailableExport {
    pub path: PathBuf,
    pub reason: String,
}
