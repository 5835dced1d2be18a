//! Telling an exported disk from its block-level clone, whose files have the same handles.

use super::export_path::Unserved;
use super::history::{RootKind, RootRecord};
use super::snapshot::Line;
use super::{PathTarget, RootHistory, SetupError};
use rustc_hash::FxHashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

struct CloneConflict {
    /// The path of an export on the other disk.
    other: PathBuf,
    /// Whether that disk was served first. If neither was, both are refused.
    is_origin: bool,
}

/// Marks the lines of clones as not served. Gives each root's record for the history, and the refusals.
pub(super) fn refuse_clones(
    lines: &mut [Line],
    history: &RootHistory,
) -> (Vec<RootRecord>, Vec<SetupError>) {
    let (mut records, mut refused) = (Vec::new(), Vec::new());
    let conflicts = find_clones(lines, history);
    for (Line { source, target }, conflict) in lines.iter_mut().zip(conflicts) {
        let Some(root) = target.root() else { continue };
        let record = |kind| RootRecord {
            export_id: root.export_id(),
            path: source.spec.path.clone(),
            kind,
        };
        let Some(CloneConflict { other, is_origin }) = conflict else {
            let mount_point = root.mount_point.clone();
            records.push(record(RootKind::Served { mount_point }));
            continue;
        };
        if is_origin {
            let origin = other.clone();
            records.push(record(RootKind::CloneOf { origin }));
        }
        let path = root.path.clone();
        let error = SetupError::Cloned { path, other };
        *target = PathTarget::Nothing(Arc::new(Unserved {
            path: root.path.clone(),
            reason: error.to_string(),
            ..Unserved::default()
        }));
        refused.push(error);
    }
    (records, refused)
}

/// For each line, the conflict that keeps it from being served.
fn find_clones(lines: &[Line], history: &RootHistory) -> Vec<Option<CloneConflict>> {
    // One export represents each device, preferably an export that was served before.
    let mut disks: FxHashMap<_, FxHashMap<_, (&Path, bool)>> = FxHashMap::default();
    let mut fsids = FxHashMap::default();
    for Line { source, target } in lines {
        let (path, fsid) = (&*source.spec.path, &source.spec.fsid);
        fsids.insert(path, fsid);
        let Some(root) = target.root() else { continue };
        let devices = disks.entry((root.file_system(), fsid)).or_default();
        let kind = history.kind_of(path, root.export_id());
        let was_served = matches!(kind, Some(RootKind::Served { .. }));
        if was_served || !devices.contains_key(&root.device()) {
            devices.insert(root.device(), (path, was_served));
        }
    }

    let conflict = |line: &Line| {
        let (spec, root) = (&line.source.spec, line.target.root()?);
        // A clone stays refused while its origin is unmounted, or it would take over that disk's
        // handles.
        if let Some(RootKind::CloneOf { origin }) = history.kind_of(&spec.path, root.export_id())
            && fsids.get(&**origin) == Some(&&spec.fsid)
        {
            let (other, is_origin) = (origin.clone(), true);
            return Some(CloneConflict { other, is_origin });
        }
        let devices = &disks[&(root.file_system(), &spec.fsid)];
        let (_, was_served) = devices[&root.device()];
        let others = devices.iter().filter(|(it, _)| **it != root.device());
        let &(other, other_was_served) = others.map(|it| it.1).max_by_key(|it| it.1)?;
        (!was_served || other_was_served).then(|| CloneConflict {
            other: other.into(),
            is_origin: !was_served && other_was_served,
        })
    };
    lines.iter().map(conflict).collect()
}
