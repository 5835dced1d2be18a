//! Which files a referral hides from a client.
//!
//! A lookup stops at a referral, which is an export of its own. But a client may hold handles from
//! before the referral was added, and those name only the export around it. They are judged by the
//! path of their file, which is needed only while the referral's directory is not empty.

use super::{Export, TableSnapshot};
use crate::handle::{Handle, InodeKey, stable_hash};
use crate::policy::{AbsentFs, ExportSpec, FsPresence, Peer};
use rustc_hash::{FxHashMap, FxHashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The exports that are referrals for some client.
#[derive(Default)]
pub(super) struct Referrals {
    by_path: FxHashMap<PathBuf, Arc<Export>>,
    /// The last components of their paths, so that a listing can skip its other entries.
    names: FxHashSet<Box<[u8]>>,
}

impl Referrals {
    pub(super) fn add(&mut self, export: &Arc<Export>) {
        if export.spec.has_referrals() {
            let path = &export.spec.path;
            let name = path.file_name().map(|name| name.as_bytes().into());
            self.names.extend(name);
            self.by_path.insert(path.clone(), Arc::clone(export));
        }
    }

    fn on_the_way_to(&self, path: &Path) -> impl Iterator<Item = &Arc<Export>> {
        path.ancestors().filter_map(|step| self.by_path.get(step))
    }
}

/// The referrals above and inside one export. Most exports have none, and a request then pays nothing.
#[derive(Default)]
pub(super) struct NearbyReferrals {
    /// Whether there is a referral at the export's root, or above it.
    is_covered: bool,
    /// The directories of the referrals inside the export.
    directories: FxHashSet<InodeKey>,
    /// The referrals inside the export that have local files to hide.
    occupied: Vec<Arc<ExportSpec>>,
}

/// Tells each export of the referrals above and inside it.
pub(super) fn find_nearby(exports: &mut [Export]) {
    let paths = exports.iter().map(|export| export.spec.path.clone());
    let indices: FxHashMap<_, _> = paths.zip(0_usize..).collect();
    for index in 0..exports.len() {
        let export = &exports[index];
        let Some(root) = export.root() else { continue };
        let (spec, key) = (Arc::clone(&export.spec), root.handle.key());
        let is_occupied = root.hides_files;
        for &outer in spec.path.ancestors().filter_map(|step| indices.get(step)) {
            exports[index].nearby.is_covered |=
                exports[outer].spec.has_referrals() && exports[outer].root().is_some();
            if outer != index && spec.has_referrals() {
                let nearby = &mut exports[outer].nearby;
                nearby.directories.insert(key);
                nearby.occupied.extend(is_occupied.then(|| spec.clone()));
            }
        }
    }
}

impl TableSnapshot {
    pub(crate) fn has_referral_named(&self, name: &[u8]) -> bool {
        self.referrals.names.contains(name)
    }

    /// Whether any client meets a referral at `path`, or above it.
    pub(crate) fn has_referral_over(&self, path: &Path) -> bool {
        self.referrals.on_the_way_to(path).next().is_some()
    }

    pub(crate) fn presence_in(&self, export: &Export, handle: &Handle, peer: &Peer) -> FsPresence {
        let nearby = &export.nearby;
        let is_root = || export.root().is_some_and(|root| root.handle == *handle);
        if nearby.is_covered
            && let Some(absent) = self.absent_at(&export.spec.path, is_root(), peer)
        {
            return FsPresence::Absent(absent);
        }
        let is_referral = |spec: &Arc<ExportSpec>| spec.referral_for(peer).is_some();
        if !nearby.directories.is_empty()
            && (nearby.directories.contains(&handle.key())
                || nearby.occupied.iter().any(is_referral))
        {
            return FsPresence::Unknown;
        }
        FsPresence::Present
    }

    pub(crate) fn presence_at(&self, path: &Path, peer: &Peer) -> FsPresence {
        let absent = self.absent_at(path, true, peer);
        absent.map_or(FsPresence::Present, FsPresence::Absent)
    }

    /// The first referral that `peer` meets on its way to a file that is at `path` exactly, or else
    /// somewhere beneath it.
    fn absent_at(&self, path: &Path, exactly: bool, peer: &Peer) -> Option<Arc<AbsentFs>> {
        if self.referrals.by_path.is_empty() {
            return None;
        }
        let root = self.root_path_for(peer);
        let (export, referral) = (self.referrals.on_the_way_to(path))
            // A referral above the client's root is not on the client's way.
            .filter(|export| export.spec.path.starts_with(root) || !path.starts_with(root))
            .filter_map(|export| Some((export, export.spec.referral_for(peer)?)))
            .last()?;
        let start = &export.spec.path;
        Some(Arc::new(AbsentFs {
            referral: Arc::clone(referral),
            root: self.as_seen_by(peer, start),
            fsid: stable_hash(&[b"referral", start.as_os_str().as_bytes()]),
            mounted_on_fileid: (export.root().filter(|_| exactly && path == start))
                .map(|it| it.mounted_on),
        }))
    }

    pub(crate) fn as_seen_by(&self, peer: &Peer, path: &Path) -> PathBuf {
        let root = self.root_path_for(peer);
        Path::new("/").join(path.strip_prefix(root).unwrap_or(path))
    }
}
