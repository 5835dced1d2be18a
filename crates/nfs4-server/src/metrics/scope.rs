//! The part of the exports that a path filter leaves to a watch.

use std::collections::HashMap;
use std::sync::Arc;

use foldhash::fast::RandomState;
use nfs4_export::{Exports, PathScope};

/// A request knows its file's export, but not its path.
pub(crate) struct Scope {
    pub(crate) paths: Arc<PathScope>,
    /// By the export's ID.
    extents: HashMap<u64, Extent, RandomState>,
}

/// How much of an export is in a scope.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Extent {
    Whole,
    /// Only a file's path can tell, when a sample is taken.
    Part,
}

impl Scope {
    pub(crate) fn new(paths: Arc<PathScope>, exports: &Exports) -> Self {
        let extents = exports.served().into_iter().filter_map(|export| {
            let extent = match &export.spec.path {
                path if paths.contains(path) => Extent::Whole,
                path if paths.overlaps(path) => Extent::Part,
                _ => return None,
            };
            Some((export.root.export_id(), extent))
        });
        let extents = extents.collect();
        Self { paths, extents }
    }

    pub(crate) fn extent_of(&self, export: u64) -> Option<Extent> {
        self.extents.get(&export).copied()
    }
}
