//! Telling an exported disk from its block-level clone, whose files have the same handles.

use super::export_path::ExportPath;
use super::history::RootKind;
use super::{ExportRoot, PathTarget, RootHistory};
use rustc_hash::FxHashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Why an export is refused as a clone.
pub(crate) struct CloneConflict {
    /// The path of an export on the other disk.
    pub(crate) other: PathBuf,
    /// Whether that disk was served first. If neither was, both are refused.
    pub(super) is_origin: bool,
}

/// For each path, the conflict that keeps it from being served.
pub(super) fn find_clones(
    found: &[(Arc<ExportPath>, PathTarget)],
    history: &RootHistory,
) -> Vec<Option<CloneConflict>> {
    // One export represents each device, preferably an export that was served before.
    let mut disks: FxHashMap<_, FxHashMap<_, (&Path, bool)>> = FxHashMap::default();
    let mut fsids = FxHashMap::default();
    for (path, target) in found {
        fsids.insert(&*path.spec.path, &path.spec.fsid);
        if let Some(root) = target.root() {
            let devices = disks.entry((root.file_system(), &path.spec.fsid));
            let was_served = matches!(kind(history, path, root), Some(RootKind::Served { .. }));
            let this = (&*path.spec.path, was_served);
            let known = devices.or_default().entry(root.device()).or_insert(this);
            if was_served {
                *known = this;
            }
        }
    }

    let conflict = |(path, target): &(Arc<ExportPath>, PathTarget)| {
        let root = target.root()?;
        // A clone stays refused while its origin is unmounted, or it would take over that disk's
        // handles.
        if let Some(RootKind::CloneOf { origin }) = kind(history, path, root)
            && fsids.get(&**origin) == Some(&&path.spec.fsid)
        {
            return Some(CloneConflict {
                other: origin.clone(),
                is_origin: true,
            });
        }
        let devices = &disks[&(root.file_system(), &path.spec.fsid)];
        let is_known = devices[&root.device()].1;
        let others = devices.iter().filter(|(it, _)| **it != root.device());
        let &(other, other_is_known) = others.map(|it| it.1).max_by_key(|it| it.1)?;
        (!is_known || other_is_known).then(|| CloneConflict {
            other: other.into(),
            is_origin: !is_known && other_is_known,
        })
    };
    found.iter().map(conflict).collect()
}

/// What the history says of a path, if the path last led to this root.
fn kind<'a>(
    history: &'a RootHistory,
    path: &ExportPath,
    root: &ExportRoot,
) -> Option<&'a RootKind> {
    let record = history.latest(&path.spec.path)?;
    (record.export_id == root.export_id()).then_some(&record.kind)
}
