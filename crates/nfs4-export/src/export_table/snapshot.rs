//! An immutable snapshot of what is served. It is made anew at a reload, and whenever a path is
//! found to lead elsewhere.

use super::clones::find_clones;
use super::export_path::{ExportPath, Unserved};
use super::history::{RootKind, RootRecord};
use super::mount_parent::MountParent;
use super::referrals::{self, NearbyReferrals, Referrals};
use super::{ExportRoot, PathTarget, PseudoFs, RootHistory};
use crate::error::{Result, SetupError};
use crate::fs::{InodeLocation, Node};
use crate::handle::{HandleOrigin, stable_hash};
use crate::policy::{ExportSpec, NameQueries, Peer, Refusal};
use crate::sys::{self, Timestamp};
use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(crate) struct Export {
    /// The export's real path, with the rules of every line that leads there.
    pub(crate) spec: Arc<ExportSpec>,
    /// The first of those lines.
    pub(crate) source: Arc<ExportPath>,
    pub(crate) target: PathTarget,
    pub(super) nearby: NearbyReferrals,
    /// Set if the export is one of several that are mounted in one directory.
    pub(crate) parent: Option<Arc<MountParent>>,
}

impl Export {
    pub(super) fn is_for(&self, peer: &Peer) -> bool {
        self.spec.rule_for(peer).is_some()
    }

    pub(crate) fn root(&self) -> Option<&Arc<ExportRoot>> {
        self.target.root()
    }
}

pub(crate) struct PseudoNode {
    pub(crate) path: PathBuf,
    pub(crate) pseudo: Node,
    export: Option<Arc<Export>>,
    /// The exports here and further down, served or not. A run of exports with the same rules is listed
    /// once, because requests go through this list.
    pub(crate) leads_to: Vec<Arc<Export>>,
    pub(crate) children: BTreeMap<Box<[u8]>, u64>,
}

impl PseudoNode {
    pub(crate) fn export(&self) -> Option<&Export> {
        self.export.as_deref()
    }

    pub(crate) fn export_for(&self, peer: &Peer) -> Option<&Export> {
        self.export().filter(|export| export.is_for(peer))
    }

    /// The pseudo directory, if `peer` has an export further down.
    pub(crate) fn pseudo_for(&self, peer: &Peer) -> Option<&Node> {
        let mut below = self.leads_to.iter().filter(|it| it.spec.path != self.path);
        below.any(|it| it.is_for(peer)).then_some(&self.pseudo)
    }

    /// Whether what `peer` finds here depends on an answer that the name service has yet to give.
    pub(crate) fn is_undecided(&self, peer: &Peer) -> bool {
        let is_undecided = |export: &Export| export.spec.is_undecided(peer);
        let mut leads_to = self.leads_to.iter().filter(|it| it.is_for(peer)).peekable();
        self.export().is_some_and(is_undecided)
            || (leads_to.peek().is_some() && leads_to.all(|it| is_undecided(it)))
    }

    /// A pseudo directory admits every client that an export beneath it admits.
    pub(crate) fn admit(&self, peer: &Peer) -> Result<(), Refusal> {
        let mut refusal = Refusal::Address(peer.address.ip());
        for export in &self.leads_to {
            match export.spec.admit(peer) {
                Ok(_) => return Ok(()),
                Err(Refusal::Address(_)) => {}
                Err(_) if refusal == Refusal::Undecided => {}
                Err(nearer) => refusal = nearer,
            }
        }
        Err(refusal)
    }
}

pub(crate) struct TableSnapshot {
    pub(crate) paths: Vec<Arc<ExportPath>>,
    /// The paths that are not served or have symlinks, which `follow_paths` checks.
    pub(crate) polled_paths: Vec<Arc<ExportPath>>,
    /// All exports, served or not, in the order in which they were given.
    pub(crate) exports: Vec<Arc<Export>>,
    /// The exports, by the identity of each root that they have had.
    by_id: FxHashMap<u64, Arc<Export>>,
    /// Where the disks of those roots were mounted. Paths that are no longer exported count too.
    pub(crate) mount_points: FxHashMap<u64, PathBuf>,
    /// The origins of the roots served in this run, so that state keeps its key while a disk is
    /// unmounted.
    pub(crate) origins: FxHashMap<u64, HandleOrigin>,
    /// By the hash of the path.
    pub(crate) pseudo_nodes: FxHashMap<u64, PseudoNode>,
    /// The last components of the pseudo nodes' paths, and the nodes' locations when their exports were
    /// examined. A directory that matches neither is no pseudo node.
    pseudo_names: FxHashSet<Box<[u8]>>,
    pub(crate) by_location: FxHashMap<InodeLocation, u64>,
    /// The exports with `fsid=0` for some client.
    roots: Vec<Arc<Export>>,
    pub(crate) referrals: Referrals,
    pub(super) history: RootHistory,
    /// Whether a path that the history does not know is missing. Any unknown handle may then be for it.
    pub(crate) awaits_unknown_disk: bool,
    pub(super) loaded: Timestamp,
    /// Counts the tables so far.
    pub(crate) generation: u64,
    pub(crate) name_queries: NameQueries,
}

impl TableSnapshot {
    pub(crate) fn empty(pseudo_fs: &PseudoFs, history: RootHistory) -> Self {
        let mut table = Self {
            paths: Vec::new(),
            polled_paths: Vec::new(),
            exports: Vec::new(),
            by_id: Default::default(),
            mount_points: Default::default(),
            origins: Default::default(),
            pseudo_nodes: Default::default(),
            pseudo_names: Default::default(),
            by_location: Default::default(),
            roots: Vec::new(),
            referrals: Default::default(),
            history,
            awaits_unknown_disk: false,
            loaded: sys::now(),
            generation: 0,
            name_queries: NameQueries::default(),
        };
        table.pseudo_node(Path::new("/"), pseudo_fs);
        table
    }

    /// The table that follows this one, and the clones that it refuses. It touches no exported disk.
    pub(super) fn successor(
        &self,
        paths: Vec<Arc<ExportPath>>,
        pseudo_fs: &PseudoFs,
    ) -> (Self, Vec<SetupError>) {
        let with_target = |path: &Arc<ExportPath>| (Arc::clone(path), path.target());
        let mut found: Vec<_> = paths.iter().map(with_target).collect();
        let (records, refused) = refuse_clones(&mut found, &self.history);
        let listed = paths.iter().map(|path| &*path.spec.path).collect();
        let mut table = Self::empty(pseudo_fs, self.history.with(records, &listed));

        let mut exports = merge(&found);
        referrals::find_nearby(&mut exports);
        share_parents(&mut exports);
        for export in exports {
            table.add(Arc::new(export), pseudo_fs);
        }
        table.add_former_roots(&found);
        for (&id, &origin) in &self.origins {
            if table.by_id.contains_key(&id) {
                table.origins.entry(id).or_insert(origin);
            }
        }
        let polled_paths = found
            .into_iter()
            .filter(|(path, target)| target.root().is_none_or(|root| root.path != path.spec.path));
        table.polled_paths = polled_paths.map(|(path, _)| path).collect();
        table.paths = paths;
        table.generation = self.generation + 1;
        table.name_queries.generation = self.name_queries.generation;
        (table, refused)
    }

    /// Whether every request would get the same answer under both. Names and referrals are looked up
    /// anew for each table, so a table that has any equals no other.
    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        let is_same_line = |(one, other): (&Arc<ExportPath>, &Arc<ExportPath>)| {
            (one.spec == other.spec && one.spec.has_rules_of(&other.spec))
                && !one.spec.has_referrals()
                && one.target().is_same_as(&other.target())
        };
        self.paths.len() == other.paths.len()
            && self.paths.iter().zip(&other.paths).all(is_same_line)
    }

    fn add(&mut self, export: Arc<Export>, pseudo_fs: &PseudoFs) {
        let locations = export.root().map_or(&[][..], |root| &root.locations);
        let mut child: Option<(&[u8], u64)> = None;
        for (level, path) in export.spec.path.ancestors().enumerate() {
            let (id, pseudo_node) = self.pseudo_node(path, pseudo_fs);
            let stands_for_it = |last: &Arc<Export>| {
                (level != 0 && last.spec.path != path)
                    && last.root().is_some() == export.root().is_some()
                    && last.spec.has_rules_of(&export.spec)
            };
            if !pseudo_node.leads_to.last().is_some_and(stands_for_it) {
                pseudo_node.leads_to.push(Arc::clone(&export));
            }
            match child {
                None => pseudo_node.export = Some(Arc::clone(&export)),
                Some((name, id)) => drop(pseudo_node.children.insert(name.into(), id)),
            }
            self.by_location
                .extend(locations.get(level).map(|&it| (it, id)));
            child = path.file_name().map(|name| (name.as_bytes(), id));
        }
        self.name_queries.add(&export.spec);
        if export.spec.rules.iter().any(|rule| rule.options.is_root) {
            self.roots.push(Arc::clone(&export));
        }
        if let Some(root) = export.root() {
            self.referrals.add(&export);
            self.by_id.insert(root.export_id(), Arc::clone(&export));
            self.origins.insert(root.export_id(), root.handle.origin());
        }
        self.exports.push(export);
    }

    /// Maps the handles of earlier roots to the exports that now have their paths.
    fn add_former_roots(&mut self, found: &[(Arc<ExportPath>, PathTarget)]) {
        let mut by_path = FxHashMap::default();
        for (path, target) in found {
            let export = &self.pseudo_nodes[&path_id(target.path())].export;
            by_path.extend(export.as_ref().map(|export| (&*path.spec.path, export)));
            let may_come =
                matches!(target, PathTarget::Nothing(it) if it.expects_disk || it.is_missing);
            self.awaits_unknown_disk |= may_come && self.history.latest(&path.spec.path).is_none();
        }
        for record in self.history.records().iter().rev() {
            if let RootKind::Served { mount_point } = &record.kind {
                let id = record.export_id;
                self.mount_points.entry(id).or_insert(mount_point.clone());
                if let Some(export) = by_path.get(&*record.path) {
                    self.by_id.entry(id).or_insert(Arc::clone(export));
                }
            }
        }
    }

    fn pseudo_node(&mut self, path: &Path, pseudo_fs: &PseudoFs) -> (u64, &mut PseudoNode) {
        let id = path_id(path);
        let pseudo_node = self.pseudo_nodes.entry(id).or_insert_with(|| {
            self.pseudo_names
                .extend(path.file_name().map(|name| name.as_bytes().into()));
            PseudoNode {
                path: path.into(),
                pseudo: pseudo_fs.pseudo_directory(id),
                export: None,
                leads_to: Vec::new(),
                children: BTreeMap::new(),
            }
        });
        (id, pseudo_node)
    }

    /// The export that has, or once had, the root with this identity.
    pub(crate) fn export(&self, id: u64) -> Option<&Arc<Export>> {
        self.by_id.get(&id)
    }

    pub(crate) fn pseudo_node_at(&self, path: &Path) -> Option<&PseudoNode> {
        self.pseudo_nodes.get(&path_id(path))
    }

    pub(crate) fn has_pseudo_node_named(&self, name: &[u8]) -> bool {
        self.pseudo_names.contains(name)
    }

    pub(crate) fn pseudo_root(&self) -> &PseudoNode {
        &self.pseudo_nodes[&path_id(Path::new("/"))]
    }

    /// The exports that `peer` could mount as `server:/`. The first that is being served counts.
    pub(crate) fn roots_for(&self, peer: &Peer) -> impl Iterator<Item = &Export> {
        let is_root = |export: &&Export| {
            let rule = export.spec.rule_for(peer);
            rule.is_some_and(|rule| rule.options.is_root)
        };
        let marked = self.roots.iter().map(Arc::as_ref).filter(is_root);
        marked.chain(self.pseudo_root().export_for(peer))
    }

    /// Where `peer`'s `server:/` is on this machine.
    pub(crate) fn root_path_for(&self, peer: &Peer) -> &Path {
        let counts = |export: &&Export| match &export.target {
            PathTarget::Root(_) => true,
            PathTarget::Nothing(unserved) => unserved.expects_disk,
        };
        let root = self.roots_for(peer).find(counts);
        root.map_or(Path::new("/"), |export| &export.spec.path)
    }

    pub(crate) fn opens_by_handle(&self) -> bool {
        let mut roots = self.exports.iter().filter_map(|export| export.root());
        roots.all(|root| root.opens_by_handle)
    }

    /// Whether any export admits `peer`.
    pub(crate) fn admit(&self, peer: &Peer) -> Result<(), Refusal> {
        self.pseudo_root().admit(peer)
    }
}

fn path_id(path: &Path) -> u64 {
    stable_hash(&[path.as_os_str().as_bytes()])
}

/// Marks the paths of clones as not served. Gives each root's record for the history, and the refusals.
fn refuse_clones(
    found: &mut [(Arc<ExportPath>, PathTarget)],
    history: &RootHistory,
) -> (Vec<RootRecord>, Vec<SetupError>) {
    let (mut records, mut refused) = (Vec::new(), Vec::new());
    let conflicts = find_clones(found, history);
    for ((path, target), conflict) in found.iter_mut().zip(conflicts) {
        let Some(root) = target.root() else {
            continue;
        };
        let record = |kind| RootRecord {
            export_id: root.export_id(),
            path: path.spec.path.clone(),
            kind,
        };
        let Some(conflict) = conflict else {
            let mount_point = root.mount_point.clone();
            records.push(record(RootKind::Served { mount_point }));
            continue;
        };
        if conflict.is_origin {
            let origin = conflict.other.clone();
            records.push(record(RootKind::CloneOf { origin }));
        }
        let error = SetupError::Cloned {
            path: root.path.clone(),
            other: conflict.other,
        };
        *target = PathTarget::Nothing(Arc::new(Unserved {
            path: root.path.clone(),
            reason: error.to_string(),
            expects_disk: false,
            is_missing: false,
            was_served: false,
        }));
        refused.push(error);
    }
    (records, refused)
}

fn share_parents(exports: &mut [Export]) {
    let parent_of = |export: &Export| {
        let (root, line) = (export.root()?, &export.source.spec);
        let is_plain_mount = (root.mount_point == root.path && line.path == root.path)
            && line.mount_point.as_ref().is_none_or(|it| *it == root.path);
        let parent = (root.path.parent()?.to_owned(), *root.locations.get(1)?);
        is_plain_mount.then_some(parent)
    };
    let mut siblings = FxHashMap::<_, Vec<_>>::default();
    for export in exports {
        if let Some(parent) = parent_of(export) {
            siblings.entry(parent).or_default().push(export);
        }
    }
    for ((path, location), exports) in siblings.into_iter().filter(|it| it.1.len() > 1) {
        let parent = Arc::new(MountParent::new(path, location));
        for export in exports {
            export.parent = Some(Arc::clone(&parent));
        }
    }
}

/// Merges lines that lead to one directory. A line that is not served adds no rule to one that is.
fn merge(found: &[(Arc<ExportPath>, PathTarget)]) -> Vec<Export> {
    let served: FxHashSet<_> = (found.iter())
        .filter_map(|(_, target)| Some(&*target.root()?.path))
        .collect();
    let mut by_path = IndexMap::<_, Export>::new();
    for (path, target) in found {
        if target.root().is_none() && served.contains(target.path()) {
            continue;
        }
        by_path
            .entry(target.path())
            .and_modify(|export| {
                let rules = &mut Arc::make_mut(&mut export.spec).rules;
                rules.extend(path.spec.rules.iter().cloned());
            })
            .or_insert_with(|| Export {
                spec: Arc::new(ExportSpec {
                    path: target.path().into(),
                    ..path.spec.clone()
                }),
                source: Arc::clone(path),
                target: target.clone(),
                nearby: NearbyReferrals::default(),
                parent: None,
            });
    }
    by_path.into_values().collect()
}
