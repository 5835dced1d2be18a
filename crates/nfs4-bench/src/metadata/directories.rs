//! The files that a load starts from. They are made locally, so that no server has them cached.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, chown, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::unistd::{getegid, geteuid, syncfs};

use crate::opentest::{FIRST_ID, Plan};

/// One owner's directory of empty files.
pub(super) struct OwnerDirectory {
    pub name: String,
    pub path: PathBuf,
    pub uid: u32,
    pub gid: u32,
    pub files: Vec<LocalFile>,
}

pub(super) struct LocalFile {
    /// Its index, in decimal, after [`FILE_PREFIX`].
    pub name: String,
    pub inode: u64,
}

pub(super) const FILE_PREFIX: &str = "file-";

fn file_name(index: u32) -> String {
    format!("{FILE_PREFIX}{index}")
}

/// Makes each owner's directory under a new name, of which no server can have anything cached.
pub(super) fn make_all(export: &Path, plan: Plan) -> Result<Vec<OwnerDirectory>> {
    let batch = fastrand::u32(..);
    let make = |owner| {
        let name = format!("home-{batch:08x}-{owner}");
        OwnerDirectory::make(export, name, owner, plan.files)
    };
    let made: Result<_> = (0..plan.children).map(make).collect();
    let directories = made.context("cannot make the files")?;
    sync(export)?;
    Ok(directories)
}

/// Removes every directory in the export.
pub(super) fn clear(export: &Path) -> Result<()> {
    for entry in fs::read_dir(export)? {
        fs::remove_dir_all(entry?.path())?;
    }
    sync(export)
}

/// Keeps the write-back of untimed work out of the timed part.
fn sync(export: &Path) -> Result<()> {
    Ok(syncfs(File::open(export)?)?)
}

impl OwnerDirectory {
    fn make(export: &Path, name: String, owner: u32, files: u32) -> Result<Self> {
        let (uid, gid) = if geteuid().is_root() {
            (FIRST_ID + owner, FIRST_ID + owner)
        } else {
            (geteuid().as_raw(), getegid().as_raw())
        };
        let path = export.join(&name);
        fs::create_dir(&path)?;
        chown(&path, Some(uid), Some(gid))?;
        let make_file = |index| {
            let name = file_name(index);
            let file = File::create_new(path.join(&name))?;
            fchown(&file, Some(uid), Some(gid))?;
            let inode = file.metadata()?.ino();
            Ok(LocalFile { name, inode })
        };
        let files = (0..files).map(make_file).collect::<Result<_>>()?;
        Ok(Self {
            name,
            path,
            uid,
            gid,
            files,
        })
    }
}
