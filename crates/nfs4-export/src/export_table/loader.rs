//! Putting a table in force, and keeping it in step with what its paths lead to.

use super::examiner::{ExamineContext, errno_of, has_mount_point, is_transient, still_leads_to};
use super::export_path::{Examination, ExportPath};
use super::history::RootKind;
use super::real_path::real_path_so_far;
use super::{Examiner, ExportRoot, ExportTable, PathTarget, SubtreeLru};
use crate::access::AccessControl;
use crate::cache::NodeCache;
use crate::error::{Error, Result, SetupError};
use crate::fs::{Mounts, status_at};
use crate::policy::{ExportSpec, Options, Squash};
use crate::resolve::Subtree;
use crate::threads::Wait;
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::io::Errno;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

#[derive(derive_more::Constructor)]
pub(crate) struct Loader {
    table: Arc<ExportTable>,
    examiner: Examiner,
    subtree_lru: Arc<SubtreeLru>,
    cache: Arc<NodeCache>,
    access: Arc<AccessControl>,
}

impl Loader {
    pub(crate) fn load(&self, specs: &[ExportSpec]) -> Vec<SetupError> {
        let writable = specs.iter().filter(|spec| spec.has_writers());
        let writable = writable.map(|spec| real_path_so_far(&absolute_path(spec)));
        let writable = std::cell::LazyCell::new(|| writable.collect::<FxHashSet<_>>());
        let specs = specs.iter().map(|spec| ExportSpec {
            path: absolute_path(spec),
            ..spec.clone()
        });
        let mut specs: Vec<_> = specs.enumerate().collect();
        let old = self.table.snapshot_arc();
        let old_paths: FxHashMap<_, _> = old.paths.iter().map(|it| (&it.spec.path, it)).collect();
        let history = &old.history;
        // Of two exports of one directory, the one that was served keeps its identity.
        specs.sort_by_key(|(_, spec)| {
            let kind = history.latest(&spec.path).map(|it| &it.kind);
            !matches!(kind, Some(RootKind::Served { .. }))
        });

        let (mut paths, mut skipped) = (std::collections::BTreeMap::new(), Vec::new());
        let mut taken = FxHashMap::<_, PathBuf>::default();
        for (position, spec) in specs {
            let context = ExamineContext {
                is_writable: &|path| writable.contains(path),
                is_taken: &|id, device, path| taken.get(&(id, device)).is_some_and(|it| it != path),
                history,
                before: None,
            };
            let before = old_paths.get(&spec.path).filter(|it| it.spec == spec);
            let before = before.and_then(|it| it.target().root().cloned());
            let (target, shuts_out_root) = match self.load_line(&spec, before, &context) {
                Ok((root, shuts_out_root)) => {
                    taken.insert((root.export_id(), root.device()), root.path.clone());
                    (PathTarget::Root(root), shuts_out_root)
                }
                Err(error) => {
                    let unserved = self.examiner.unserved(&spec, &error, &context);
                    skipped.push(error);
                    (PathTarget::Nothing(Arc::new(unserved)), None)
                }
            };
            let path = ExportPath::new(spec, target, shuts_out_root);
            paths.insert(position, Arc::new(path));
        }
        skipped.extend(self.table.replace(paths.into_values().collect()));
        skipped
    }

    /// Examines the paths that no request would: those that are not served, have symlinks, or have
    /// gone while idle.
    pub(crate) fn follow_paths(&self, mounts: &Mounts) {
        // An earlier call that hangs may never refresh the table.
        self.table.refresh();
        let table = self.table.snapshot_arc();
        for path in &table.polled_paths {
            let Some(_following) = path.try_follow() else {
                continue;
            };
            let written = &path.spec.path;
            let is_due = match path.target() {
                PathTarget::Nothing(_) => true,
                PathTarget::Root(root) if root.path != *written => {
                    written.canonicalize().ok().as_ref() != Some(&root.path)
                }
                PathTarget::Root(root) => {
                    table.export(root.export_id()).is_none() && !root.is_still_there()
                }
            };
            if is_due {
                // The next call tries again.
                let _ = self.examine_with_neighbors(path);
            }
        }
        if self.table.is_review_due.swap(false, SeqCst) {
            for path in &table.paths {
                if let Some(_following) = path.try_follow()
                    && self.has_gone(path, mounts)
                {
                    let _ = self.examine_with_neighbors(path);
                }
            }
        }
        self.table.refresh();
    }

    /// A path that leads to another directory is left to the next request, since examining it would
    /// keep a disk busy that nobody uses. A remote one may hang, and is left to `MountChecks`.
    fn has_gone(&self, path: &ExportPath, mounts: &Mounts) -> bool {
        let PathTarget::Root(root) = path.target() else {
            return false;
        };
        let is_remote = mounts.containing(&root.path).is_some_and(|it| it.is_remote);
        let is_there = || {
            status_at(&root.path, Wait::allowed()).is_some()
                && has_mount_point(&path.spec, Wait::allowed())
        };
        let is_left_alone = is_remote
            || mounts.is_automounted(&root.path)
            || self.table.releases.keeps_closed(&root.path);
        !(is_left_alone || is_there())
    }

    /// An unchanged line keeps the root that it had `before`, and so its open subtrees.
    fn load_line(
        &self,
        spec: &ExportSpec,
        before: Option<Arc<ExportRoot>>,
        context: &ExamineContext<'_>,
    ) -> Result<(Arc<ExportRoot>, Option<Options>), SetupError> {
        if let Some(root) = before.as_ref().filter(|it| still_leads_to(spec, it)) {
            return Ok((Arc::clone(root), None));
        }
        let (root, top) = self.examiner.examine(spec, context)?;
        match before.filter(|it| it.is_like(&root) && it.hides_files == root.hides_files) {
            Some(root) => Ok((root, None)),
            None => Ok((Arc::new(root), self.options_that_shut_out_root(spec, &top))),
        }
    }

    /// The first options under which a client's root user is squashed and can create nothing in `top`.
    fn options_that_shut_out_root(&self, spec: &ExportSpec, top: &Subtree) -> Option<Options> {
        let served_here = spec.rules.iter().filter(|rule| rule.referral.is_none());
        let mut squashing = served_here.map(|rule| rule.options).filter(|options| {
            (!options.read_only && options.squash != Squash::None)
                && options.flavors().any(|it| !it.flavor.is_kerberos())
                && self.access.credentials().can_switch()
        });
        squashing.clone().next()?;
        let root = self.cache.get_or_insert(top.open_root().ok()?, &top.fs);
        let found = squashing.find(|options| !self.access.root_user_can_write(&root, options));
        drop(root);
        drop(self.cache.take_unused(&top.root.key()));
        found
    }

    /// Examines a path again, and opens what it leads to. If that has changed, so has the table.
    pub(crate) fn follow(&self, path: &ExportPath) -> Result<()> {
        self.examine_with_neighbors(path)?;
        self.table.refresh();
        Ok(())
    }

    fn examine_with_neighbors(&self, path: &ExportPath) -> Result<()> {
        let examination = path.begin_examination().ok_or(Error::Delay)?;
        let before = path.target();
        if !self.examine_again(path, &examination)? {
            return Ok(());
        }
        // Another line may lead to the same directory, or the disk may have come from its path.
        let file_system = path.target().root().map(|root| root.file_system());
        let has_changed_too = |root: &Arc<ExportRoot>| {
            (root.path == before.path() || Some(root.file_system()) == file_system)
                && !root.is_still_there()
        };
        for other in &self.table.snapshot_arc().paths {
            if !std::ptr::eq(&**other, path)
                && other.target().root().is_some_and(has_changed_too)
                && let Some(examination) = other.begin_examination()
            {
                // If this fails, the next request to that export examines it.
                let _ = self.examine_again(other, &examination);
            }
        }
        Ok(())
    }

    /// Says whether the path leads to something else now.
    fn examine_again(&self, path: &ExportPath, examination: &Examination<'_>) -> Result<bool> {
        let (table, before) = (self.table.snapshot_arc(), path.target());
        let is_writable = |path: &Path| {
            table
                .export_at(path)
                .is_some_and(|it| it.spec.has_writers())
        };
        let is_taken = |id, device, here: &Path| {
            let has_it = |it: &Arc<ExportRoot>| {
                (it.export_id(), it.device()) == (id, device)
                    && it.path != here
                    && it.is_still_there()
            };
            match self.table.is_outdated() {
                true => (table.paths.iter()).any(|it| it.target().root().is_some_and(has_it)),
                false => (self.table.snapshot().export(id))
                    .is_some_and(|it| it.root().is_some_and(has_it)),
            }
        };
        let context = ExamineContext {
            is_writable: &is_writable,
            is_taken: &is_taken,
            history: &table.history,
            before: Some(&before),
        };
        let found = match self.examiner.examine(&path.spec, &context) {
            Ok((root, top)) => {
                self.cache.make_room(&top.fs, Wait::allowed())?;
                let known = before.root().filter(|known| known.is_like(&root));
                let subtrees = known.map_or(&root.subtrees, |known| &known.subtrees);
                self.subtree_lru.keep_open(subtrees, top)?;
                if known.is_some() {
                    return Ok(false);
                }
                PathTarget::Root(Arc::new(root))
            }
            Err(error) if is_transient(&error) => {
                if errno_of(&error) == Some(Errno::MFILE) {
                    self.subtree_lru.close_some_subtrees();
                }
                return Err(Error::Delay);
            }
            Err(error) => {
                let unserved = self.examiner.unserved(&path.spec, &error, &context);
                if matches!(&before, PathTarget::Nothing(known) if **known == unserved) {
                    return Ok(false);
                }
                PathTarget::Nothing(Arc::new(unserved))
            }
        };
        examination.record(found);
        self.table.mark_outdated();
        Ok(true)
    }
}

fn absolute_path(spec: &ExportSpec) -> PathBuf {
    let path = std::path::absolute(&spec.path).unwrap_or(spec.path.clone());
    path.components().collect()
}
