//! The files at and beneath a path, through whichever mount they are reached.

use super::mount_table::Mount;
use super::{FileLocation, Mounts};
use rustc_hash::{FxHashMap, FxHashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// It knows the mounts as they were when it was made, and touches no disk.
pub struct PathScope {
    path: PathBuf,
    /// The mounts at and beneath `path`.
    inside: FxHashSet<u64>,
    /// By mount, the other paths at which bind mounts show the same files.
    aliases: FxHashMap<u64, Vec<PathBuf>>,
    /// The mounts of the file system that `path` lies on. A hard link can lead from any of them.
    siblings: FxHashSet<u64>,
    mounts: Arc<Mounts>,
}

impl PathScope {
    /// `path` has no symlinks.
    pub(crate) fn new(path: PathBuf, mounts: Arc<Mounts>) -> Self {
        let (inside, outside): (Vec<_>, Vec<_>) =
            (mounts.all().iter()).partition(|it| it.point.starts_with(&path));
        let mut outside_by_device = FxHashMap::<_, Vec<_>>::default();
        for mount in outside {
            outside_by_device
                .entry(mount.device)
                .or_default()
                .push(mount);
        }
        let own = mounts.containing(&path);
        let parts = (inside.iter().map(|&it| (it, it.root.clone())))
            .chain(own.and_then(|it| Some((it, rebase(&path, &it.point, &it.root)?))));
        let mut aliases = FxHashMap::<_, Vec<_>>::default();
        for (mount, directory) in parts {
            let others = outside_by_device.get(&mount.device).into_iter().flatten();
            for other in others.filter(|it| it.id != mount.id) {
                if let Some(alias) = path_through(other, &directory) {
                    aliases.entry(other.id).or_default().push(alias);
                }
            }
        }
        let is_sibling = |it: &&Mount| own.is_some_and(|own| own.device == it.device);
        let siblings = mounts.all().iter().filter(is_sibling).map(|it| it.id);
        Self {
            inside: inside.iter().map(|it| it.id).collect(),
            siblings: siblings.collect(),
            path,
            aliases,
            mounts,
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Compares whole components.
    pub fn contains(&self, path: &Path) -> bool {
        let aliases = || self.aliases.get(&self.mounts.containing(path)?.id);
        path.starts_with(&self.path)
            || aliases().is_some_and(|all| all.iter().any(|it| path.starts_with(it)))
    }

    /// Whether any of the scope is at or beneath `directory`, or the reverse.
    pub fn overlaps(&self, directory: &Path) -> bool {
        let mut paths = self.aliases.values().flatten().chain([&self.path]);
        self.contains(directory) || paths.any(|it| it.starts_with(directory))
    }

    /// Whether another of a file's names could be in the scope. Only a search can tell.
    pub fn may_have_link_to(&self, file: &FileLocation) -> bool {
        file.has_other_names && self.siblings.contains(&file.mount)
    }

    /// Whether a file on `mount` is in the scope, or could be under a name that is not known.
    pub(crate) fn may_contain(&self, mount: u64, file: Option<&FileLocation>) -> bool {
        match file {
            Some(file) => self.contains(&file.path) || self.may_have_link_to(file),
            None => self.touches(mount),
        }
    }

    /// Whether any file of a mount can be in the scope.
    pub(crate) fn touches(&self, mount: u64) -> bool {
        self.inside.contains(&mount)
            || self.siblings.contains(&mount)
            || self.aliases.contains_key(&mount)
    }

    /// The mounts whose mount points are in the scope.
    pub(crate) fn whole_mounts(&self) -> impl Iterator<Item = &Mount> {
        (self.mounts.all().iter()).filter(|it| self.contains(&it.point))
    }

    pub(crate) fn mount_at(&self, path: &Path) -> Option<u64> {
        Some(self.mounts.containing(path)?.id)
    }

    pub fn is_mount_point(&self, path: &Path) -> bool {
        (self.mounts.containing(path)).is_some_and(|it| it.point == path)
    }
}

/// Where `mount` shows a directory of its file system, or as much of it as it does show.
fn path_through(mount: &Mount, directory: &Path) -> Option<PathBuf> {
    let whole = || {
        mount
            .root
            .starts_with(directory)
            .then(|| mount.point.clone())
    };
    rebase(directory, &mount.root, &mount.point).or_else(whole)
}

fn rebase(path: &Path, from: &Path, to: &Path) -> Option<PathBuf> {
    Some(to.iter().chain(path.strip_prefix(from).ok()?).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    const MOUNTS: &[u8] = b"1 0 8:1 / / rw - ext4 /dev/sda1 rw\n\
        2 1 8:2 / /home rw - ext4 /dev/sda2 rw\n\
        3 1 8:2 /ann /srv/ann rw - ext4 /dev/sda2 rw\n\
        4 3 0:9 / /srv/ann/work/tmp rw - tmpfs tmpfs rw\n";

    fn scope(path: &str) -> PathScope {
        PathScope::new(path.into(), Arc::new(Mounts::parse(MOUNTS, 1)))
    }

    #[test]
    fn it_goes_by_whole_components_and_through_bind_mounts() {
        let contains = |path, file: &str| scope(path).contains(Path::new(file));
        assert!(contains("/home/ann", "/home/ann/file"));
        assert!(!contains("/home/ann", "/home/anna/file"));
        assert!(contains("/home", "/srv/ann/file"));
        assert!(contains("/srv", "/home/ann/file"));
        assert!(!contains("/srv", "/home/bob/file"));
        assert!(contains("/home/ann/work", "/srv/ann/work/file"));
        assert!(!contains("/home/ann/work", "/srv/ann/file"));
        assert!(!contains("/home/ann/work", "/srv/ann/work/tmp/file"));
        assert!(scope("/home/ann/work").overlaps(Path::new("/srv/ann")));
        assert!(!scope("/home/bob").overlaps(Path::new("/srv/ann")));
    }
}
