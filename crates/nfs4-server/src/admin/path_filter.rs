//! From a path as an administrator typed it to the files that it stands for.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{fs, io};

use nfs4_export::{BlockingPool, Exports, PathScope};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::show_path;

/// How long a path's file system may take to answer.
const TIMEOUT: Duration = Duration::from_secs(3);
/// How long hard links are looked for.
const SEARCH_TIME: Duration = Duration::from_secs(2);
const THREADS: usize = 64;

/// A path on its way from a command to the server, which resolves it: the paths in listings are
/// the server's, and a command that waited for a disk could not exit.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TypedPath(OsString);

impl TypedPath {
    /// A relative path starts at this process's working directory.
    pub fn new(path: &Path) -> Result<Self, PathError> {
        let absolute = std::path::absolute(path);
        let absolute = absolute.map_err(|cause| PathError::Unusable(show_path(path), cause))?;
        Ok(Self(absolute.into()))
    }

    pub(super) fn as_path(&self) -> &Path {
        self.0.as_ref()
    }
}

#[derive(Debug, thiserror::Error)]
pub enum PathError {
    #[error("cannot find {0}: {1}")]
    Unusable(String, io::Error),
    #[error("{0} lies in no export, and holds none; see `nfs4d status`")]
    NotExported(String),
    #[error("cannot find {0}: its file system does not answer")]
    NotAnswered(String),
}

/// The files at and beneath a path that lies in an export, or holds one.
#[derive(Clone, derive_more::Deref)]
pub struct PathFilter(#[deref(forward)] pub(super) Arc<PathScope>);

/// `st_dev` and `st_ino`.
type Inode = (u64, u64);

#[derive(Default)]
pub(super) struct Links {
    pub(super) found: HashMap<Inode, PathBuf>,
    /// Whether the files that were not found are sure to have no name there.
    pub(super) is_complete: bool,
}

/// Looks at paths on other threads, since their disks may hang.
pub(super) struct PathLookups {
    pool: Arc<BlockingPool>,
    /// Since when each path is being looked at, so that one that hangs takes no further thread.
    running: Arc<Mutex<HashMap<PathBuf, Instant>>>,
}

impl PathLookups {
    pub(super) fn new(exports: &Exports) -> Self {
        Self {
            pool: BlockingPool::for_closures(exports.threads(), Some(c"control"), THREADS),
            running: Arc::default(),
        }
    }

    /// On a disk that hangs, the path counts as it is written.
    pub(super) fn filter(
        &self,
        exports: &Exports,
        typed: &TypedPath,
    ) -> Result<PathFilter, PathError> {
        let typed = Path::new(&typed.0);
        let shown = show_path(typed);
        let scope = match self.look_at(typed, |path| path.canonicalize()) {
            Some(Ok(real)) => exports.scope_of(real).ok_or(PathError::NotExported(shown)),
            Some(Err(cause)) => Err(PathError::Unusable(shown, cause)),
            None => Some(PathBuf::from_iter(typed))
                .filter(|path| path.iter().all(|name| name != ".."))
                .and_then(|path| exports.scope_of(path))
                .ok_or(PathError::NotAnswered(shown)),
        };
        Ok(PathFilter(Arc::new(scope?)))
    }

    /// Looks for a name of each of the `wanted` files within the filter.
    pub(super) fn find_links(&self, filter: &PathFilter, wanted: HashSet<Inode>) -> Links {
        let scope = Arc::clone(&filter.0);
        let links = self.look_at(filter.path(), move |_| search(&scope, &wanted));
        links.unwrap_or_default()
    }

    fn look_at<T: Send + 'static>(
        &self,
        path: &Path,
        look: impl FnOnce(&Path) -> T + Send + 'static,
    ) -> Option<T> {
        let (running, path) = (Arc::clone(&self.running), path.to_owned());
        let since = *(running.lock().entry(path.clone())).or_insert_with(Instant::now);
        if since.elapsed() >= TIMEOUT {
            return None;
        }
        let (answer, answered) = mpsc::channel();
        self.pool.submit(Box::new(move || {
            let outcome = look(&path);
            running.lock().remove(&path);
            let _ = answer.send(outcome);
        }));
        answered.recv_timeout(TIMEOUT).ok()
    }
}

/// It enters no other mount, since no hard link leads there.
fn search(scope: &PathScope, wanted: &HashSet<Inode>) -> Links {
    let deadline = Instant::now() + SEARCH_TIME;
    let numbers: HashSet<_> = wanted.iter().map(|&(_, number)| number).collect();
    let identify = |path: PathBuf| {
        let inode = path
            .symlink_metadata()
            .map(|it| (it.dev(), it.ino()))
            .ok()?;
        wanted.contains(&inode).then_some((inode, path))
    };
    let mut links = Links {
        found: identify(scope.path().into()).into_iter().collect(),
        is_complete: true,
    };
    let mut directories = vec![scope.path().to_owned()];
    while let Some(directory) = directories
        .pop()
        .filter(|_| links.found.len() < wanted.len())
    {
        let entries = fs::read_dir(directory);
        links.is_complete &=
            !(entries.as_ref()).is_err_and(|it| it.kind() == io::ErrorKind::PermissionDenied);
        for entry in entries.into_iter().flatten().map_while(Result::ok) {
            if Instant::now() >= deadline {
                links.is_complete = false;
                return links;
            }
            let is_directory = entry.file_type().is_ok_and(|it| it.is_dir());
            if is_directory && !scope.is_mount_point(&entry.path()) {
                directories.push(entry.path());
            } else if !is_directory && numbers.contains(&entry.ino()) {
                links.found.extend(identify(entry.path()));
            }
        }
    }
    links
}
