//! An immutable snapshot of what is served. It is made anew at a reload, and whenever a path is
//! found to lead elsewhere.

use super::clones::refuse_clones;
use super::export_path::{ExportPath, Unserved};
use super::history::RootKind;
use super::mount_parent::{MountParent, share_parents};
use super::referrals::{self, NearbyReferrals, Referrals};
use super::{ExportRoot, PathTarget, PseudoFs, RootHistory};
use crate::error::{Error, Result, SetupError};
use crate::fs::{FilesystemTable, InodeLocation, Mounts, Node};
use crate::handle::{FsIds, Handle, HandleKind, HandleOrigin, stable_hash};
use crate::policy::{ExportSpec, NameQueries, Peer, Refusal};
use crate::sys::{self, Timestamp};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A line of the exports table, with the target that one snapshot takes it to have.
pub(super) struct Line {
    pub(super) source: Arc<ExportPath>,
    pub(super) target: PathTarget,
}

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

/// A directory on the path of an export.
pub(crate) struct PseudoNode {
    pub(crate) path: PathBuf,
    pub(crate) pseudo: Node,
    export: Option<Arc<Export>>,
    /// The exports here and further down, served or not. A run of exports with the same rules is listed
    /// once, because requests go through this list.
    pub(crate) leads_to: Vec<Arc<Export>>,
    pub(super) children: BTreeMap<Box<[u8]>, u64>,
}

impl PseudoNode {
    pub(crate) fn export_for(&self, peer: &Peer) -> Option<&Export> {
        self.export.as_deref().filter(|it| it.is_for(peer))
    }

    /// The pseudo directory, if `peer` has an export further down.
    pub(crate) fn pseudo_for(&self, peer: &Peer) -> Option<&Node> {
        let mut below = self.leads_to.iter().filter(|it| it.spec.path != self.path);
        below.any(|it| it.is_for(peer)).then_some(&self.pseudo)
    }

    /// Whether what `peer` finds here depends on an answer that the name service has yet to give.
    pub(super) fn is_undecided(&self, peer: &Peer) -> bool {
        let is_undecided = |export: &Export| export.spec.is_undecided(peer);
        let mut leads_to = self.leads_to.iter().filter(|it| it.is_for(peer)).peekable();
        self.export.as_deref().is_some_and(is_undecided)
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

#[derive(Default)]
pub(crate) struct TableSnapshot {
    pub(super) paths: Vec<Arc<ExportPath>>,
    /// The paths that are not served or have symlinks, which `follow_paths` checks.
    pub(super) polled_paths: Vec<Arc<ExportPath>>,
    /// The lines that are not served, each by its path as it is written.
    unserved: Vec<(PathBuf, Arc<Unserved>)>,
    /// All exports, served or not, in the order in which they were given.
    pub(super) exports: Vec<Arc<Export>>,
    /// The exports, by the identity of each root that they have had.
    by_id: FxHashMap<u64, Arc<Export>>,
    /// Where the disks of those roots were mounted. Paths that are no longer exported count too.
    mount_points: FxHashMap<u64, PathBuf>,
    /// The origins of the roots served in this run, so that state keeps its key while a disk is
    /// unmounted.
    origins: FxHashMap<u64, HandleOrigin>,
    /// By the hash of the path.
    pub(super) pseudo_nodes: FxHashMap<u64, PseudoNode>,
    /// The last components of the pseudo nodes' paths, and the nodes' locations when their exports were
    /// examined. A directory that matches neither is no pseudo node.
    pseudo_names: FxHashSet<Box<[u8]>>,
    by_location: FxHashMap<InodeLocation, u64>,
    /// The exports with `fsid=0` for some client.
    roots: Vec<Arc<Export>>,
    pub(super) referrals: Referrals,
    pub(super) history: RootHistory,
    /// Whether a path that the history does not know is missing. Any unknown handle may then be for it.
    awaits_unknown_disk: bool,
    pub(super) loaded: Timestamp,
    /// Counts the tables so far.
    generation: u64,
    pub(super) name_queries: NameQueries,
}

impl TableSnapshot {
    pub(super) fn empty(pseudo_fs: &PseudoFs, history: RootHistory) -> Self {
        let mut table = Self {
            history,
            loaded: sys::now(),
            ..Self::default()
        };
        table.add_pseudo_node(Path::new("/"), pseudo_fs);
        table
    }

    /// The table that follows this one, and the clones that it refuses. It touches no exported disk.
    pub(super) fn successor(
        &self,
        paths: Vec<Arc<ExportPath>>,
        pseudo_fs: &PseudoFs,
    ) -> (Self, Vec<SetupError>) {
        let line = |source: &Arc<ExportPath>| Line {
            source: Arc::clone(source),
            target: source.target(),
        };
        let mut lines: Vec<_> = paths.iter().map(line).collect();
        let (records, refused) = refuse_clones(&mut lines, &self.history);
        let listed = paths.iter().map(|path| &*path.spec.path).collect();
        let mut table = Self::empty(pseudo_fs, self.history.with(records, &listed));

        let mut exports = merge(&lines);
        referrals::find_nearby(&mut exports);
        share_parents(&mut exports);
        for export in exports {
            table.add(Arc::new(export), pseudo_fs);
        }
        table.add_former_roots(&lines);
        for (&id, &origin) in &self.origins {
            if table.by_id.contains_key(&id) {
                table.origins.entry(id).or_insert(origin);
            }
        }
        for Line { source, target } in lines {
            if let PathTarget::Nothing(why) = &target {
                (table.unserved).push((source.spec.path.clone(), Arc::clone(why)));
            }
            if target.root().is_none_or(|it| it.path != source.spec.path) {
                table.polled_paths.push(source);
            }
        }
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
            let (id, pseudo_node) = self.add_pseudo_node(path, pseudo_fs);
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
    fn add_former_roots(&mut self, lines: &[Line]) {
        let mut by_path = FxHashMap::default();
        for Line { source, target } in lines {
            let path = &*source.spec.path;
            let export = &self.pseudo_nodes[&path_id(target.path())].export;
            by_path.extend(export.as_ref().map(|export| (path, export)));
            if let PathTarget::Nothing(unserved) = target {
                let may_come = unserved.expects_disk || unserved.is_missing;
                self.awaits_unknown_disk |= may_come && self.history.latest(path).is_none();
            }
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

    fn add_pseudo_node(&mut self, path: &Path, pseudo_fs: &PseudoFs) -> (u64, &mut PseudoNode) {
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

    pub(crate) fn export_at(&self, path: &Path) -> Option<&Export> {
        self.pseudo_node_at(path)?.export.as_deref()
    }

    pub(crate) fn exports(&self) -> &[Arc<Export>] {
        &self.exports
    }

    pub(crate) fn unserved(&self) -> &[(PathBuf, Arc<Unserved>)] {
        &self.unserved
    }

    /// The exports that count as served though a disk that they had in this run is unmounted, each
    /// with the mount point.
    pub(crate) fn on_bare_mount_points(&self, mounts: &Mounts) -> BTreeMap<&Path, &Path> {
        let bare = self.origins.keys().filter_map(|id| {
            let (root, point) = (self.export(*id)?.root()?, self.mount_point_of(*id)?);
            let is_bare = !(mounts.has_disk_at(point) || mounts.is_automounted(point));
            (is_bare && root.path.starts_with(point)).then_some((&*root.path, &**point))
        });
        bare.collect()
    }

    pub(crate) fn generation(&self) -> u64 {
        self.generation
    }

    pub(crate) fn name_queries(&self) -> &NameQueries {
        &self.name_queries
    }

    pub(crate) fn has_polled_paths(&self) -> bool {
        !self.polled_paths.is_empty()
    }

    /// Where the disk of the root with this identity was last mounted.
    pub(crate) fn mount_point_of(&self, export_id: u64) -> Option<&PathBuf> {
        self.mount_points.get(&export_id)
    }

    /// The numbers of a handle's file system, without a system call.
    pub(crate) fn fs_ids_of(&self, handle: &Handle, disks: &FilesystemTable) -> Result<FsIds> {
        let (export_id, subtree) = (handle.export_id(), handle.subtree_id());
        if handle.kind() == HandleKind::Pseudo {
            self.pseudo_node(handle).ok_or(Error::Stale)?;
            return Ok(PseudoFs::FS_IDS);
        }
        if self.export(export_id).is_none() {
            let mut roots = self.exports.iter().filter_map(|export| export.root());
            let expects_disk = self.awaits_unknown_disk
                && !self.mount_points.contains_key(&export_id)
                && !roots.any(|root| root.file_system() == subtree.file_system);
            return Err(not_found(expects_disk));
        }
        Ok(match self.origins.get(&export_id) {
            _ if handle.kind() != HandleKind::File => PseudoFs::FS_IDS,
            Some(root) if root.subtree == subtree => root.fs_ids,
            root => {
                let outer = root.map_or(PseudoFs::FS_IDS, |root| root.fs_ids);
                let (key, fsid) = (subtree.file_system, subtree.file_system);
                let index = disks.index_of(key).unwrap_or(outer.index);
                FsIds { index, key, fsid }
            }
        })
    }

    pub(crate) fn pseudo_node(&self, handle: &Handle) -> Option<&PseudoNode> {
        self.pseudo_nodes.get(&handle.export_id())
    }

    pub(crate) fn pseudo_child(&self, parent: &Handle, name: &[u8]) -> Option<&PseudoNode> {
        (self.pseudo_nodes).get(self.pseudo_node(parent)?.children.get(name)?)
    }

    /// The pseudo node whose path led to `location` when its export was examined.
    pub(crate) fn pseudo_node_seen_at(&self, location: InodeLocation) -> Option<&PseudoNode> {
        self.pseudo_nodes.get(self.by_location.get(&location)?)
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

    pub(crate) fn admit(&self, peer: &Peer) -> Result<(), Refusal> {
        self.pseudo_root().admit(peer)
    }
}

/// The error for a handle whose export or subtree is not there. Clients wait if its disk is expected.
pub(crate) fn not_found(expects_disk: bool) -> Error {
    match expects_disk {
        true => Error::Unavailable,
        false => Error::Stale,
    }
}

fn path_id(path: &Path) -> u64 {
    stable_hash(&[path.as_os_str().as_bytes()])
}

/// Merges lines that lead to one directory. A line that is not served adds no rule to one that is.
fn merge(lines: &[Line]) -> Vec<Export> {
    let roots = lines.iter().filter_map(|line| line.target.root());
    let served: FxHashSet<_> = roots.map(|root| &*root.path).collect();
    let mut by_path = indexmap::IndexMap::<_, Export>::new();
    for Line { source, target } in lines {
        if target.root().is_none() && served.contains(target.path()) {
            continue;
        }
        let add_rules = |export: &mut Export| {
            let rules = &mut Arc::make_mut(&mut export.spec).rules;
            rules.extend(source.spec.rules.iter().cloned());
        };
        let entry = by_path.entry(target.path()).and_modify(add_rules);
        entry.or_insert_with(|| Export {
            spec: Arc::new(ExportSpec {
                path: target.path().into(),
                ..source.spec.clone()
            }),
            source: Arc::clone(source),
            target: target.clone(),
            nearby: NearbyReferrals::default(),
            parent: None,
        });
    }
    by_path.into_values().collect()
}
