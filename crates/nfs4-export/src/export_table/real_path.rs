//! Resolving the symlinks in an export's path.

use crate::sys;
use rustix::fs::{self, AtFlags, CWD, FileType, OFlags, ResolveFlags, StatxFlags};
use rustix::io::{Errno, Result};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

/// The kernel's limit.
const MAX_SYMLINKS: usize = 40;

/// A path without symlinks, and the symlinks that led there. Each symlink's owner and target come from
/// one descriptor, so replacing the symlink meanwhile cannot hide who chose the path.
#[derive(Default)]
pub(super) struct RealPath {
    pub(super) path: PathBuf,
    pub(super) symlinks: Vec<Symlink>,
}

pub(super) struct Symlink {
    pub(super) path: PathBuf,
    pub(super) owner: u32,
}

impl RealPath {
    /// `written` is absolute.
    pub(super) fn of(written: &Path) -> Result<Self> {
        let mut real = Self::default();
        real.follow(written)?;
        Ok(real)
    }

    fn follow(&mut self, path: &Path) -> Result<()> {
        for component in path.components() {
            match component {
                Component::Normal(name) => self.step_to(name)?,
                Component::ParentDir => drop(self.path.pop()),
                Component::RootDir => self.path = "/".into(),
                Component::CurDir | Component::Prefix(_) => {}
            }
        }
        Ok(())
    }

    fn step_to(&mut self, name: &OsStr) -> Result<()> {
        let path = self.path.join(name);
        let how = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let file = sys::open_at(CWD, &path, how, ResolveFlags::NO_SYMLINKS)?;
        let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
        let status = fs::statx(&file, c"", flags, StatxFlags::TYPE | StatxFlags::UID)?;
        if FileType::from_raw_mode(status.stx_mode.into()) != FileType::Symlink {
            self.path = path;
            return Ok(());
        }
        if self.symlinks.len() == MAX_SYMLINKS {
            return Err(Errno::LOOP);
        }
        let owner = status.stx_uid;
        self.symlinks.push(Symlink { path, owner });
        let target = fs::readlinkat(&file, c"", Vec::new())?;
        self.follow(Path::new(OsStr::from_bytes(target.as_bytes())))
    }
}

/// Resolves the symlinks in as much of a path as exists. Unlike `RealPath::of` it cannot fail, and its
/// result is only a name: nothing is opened by it.
pub(super) fn real_path_so_far(path: &Path) -> PathBuf {
    let resolve = |start: &Path| {
        let (real, rest) = (start.canonicalize().ok()?, path.strip_prefix(start).ok()?);
        Some(real.components().chain(rest.components()).collect())
    };
    path.ancestors().find_map(resolve).unwrap_or(path.into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::fs::symlink;

    #[test]
    fn it_leads_where_the_kernel_does_and_names_each_symlink() {
        let home = tempfile::tempdir().unwrap();
        let home = home.path().canonicalize().unwrap();
        std::fs::create_dir_all(home.join("a/b")).unwrap();
        symlink("a/./b/", home.join("near")).unwrap();
        symlink(home.join("near/.."), home.join("far")).unwrap();
        symlink("loop", home.join("loop")).unwrap();

        let real = RealPath::of(&home.join("far/b")).unwrap();
        assert_eq!(real.path, home.join("a/b"));
        let links: Vec<_> = real.symlinks.into_iter().map(|it| it.path).collect();
        assert_eq!(links, [home.join("far"), home.join("near")]);
        assert_eq!(RealPath::of(&home.join("loop")).err(), Some(Errno::LOOP));
        assert_eq!(RealPath::of(&home.join("no")).err(), Some(Errno::NOENT));
    }
}
