//! `--watch-exports`: a reload whenever the files in `FILE.d` have changed, as by `zfs set sharenfs`.
//!
//! It polls, and so needs no case for a directory that is made later or a symlink's target. A path
//! unit would not do: systemd does not watch while the triggered service runs, and ZFS makes a
//! temporary file first.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path, PathBuf};
use std::sync::mpsc::SyncSender;
use std::time::Duration;
use std::{io, thread};

use nfs4_export::policy::ExportsFile;

use crate::process::threads;

/// The files must also be unchanged for this long, because `zfs share -a` empties its file and then
/// adds one dataset at a time. A reload meanwhile would revoke the state of the others' clients.
const INTERVAL: Duration = Duration::from_secs(1);

/// Each file's inode, size and ctime.
type Versions = BTreeMap<PathBuf, (u64, u64, i64, i64)>;

pub struct ExportsWatch {
    file: PathBuf,
    loaded: Versions,
}

impl ExportsWatch {
    /// Call it before the exports are read, so that no change is missed.
    pub fn new(file: &Path) -> io::Result<Self> {
        let file = path::absolute(file)?;
        let loaded = versions(&file);
        Ok(Self { file, loaded })
    }

    pub fn start(self, reloads: SyncSender<()>) -> io::Result<()> {
        let Self { file, mut loaded } = self;
        threads::start_task("exports-watch", move |_| {
            let mut previous = loaded.clone();
            loop {
                thread::sleep(INTERVAL);
                let present = versions(&file);
                if present == previous && present != loaded {
                    // If a reload is queued already, it has not read the files yet.
                    let _ = reloads.try_send(());
                    loaded.clone_from(&present);
                }
                previous = present;
            }
        })
    }
}

/// The reload reports what cannot be read.
fn versions(file: &Path) -> Versions {
    let version = |path: PathBuf| {
        let found = path.metadata();
        let found = found.map(|it| (it.ino(), it.size(), it.ctime(), it.ctime_nsec()));
        (path, found.unwrap_or_default())
    };
    let files = ExportsFile::further_files(file).unwrap_or_default();
    files.into_iter().map(version).collect()
}
