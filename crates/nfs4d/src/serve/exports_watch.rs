//! `--watch-exports`: a reload whenever the files in `FILE.d` have changed, as by `zfs set sharenfs`.
//!
//! It polls, and so needs no case for a directory that is made later or a symlink's target. A path
//! unit would not do: systemd does not watch while the triggered service runs, and ZFS makes a
//! temporary file first.

use std::collections::{BTreeMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, SystemTime};
use std::{fs, io, thread};

use nfs4_export::policy::ExportsFile;

use super::running::RunningServer;
use crate::process::threads;

/// The files must also be unchanged for this long.
const INTERVAL: Duration = Duration::from_secs(1);
/// For a file that may be half written, as by a shell's `>`, or by `zfs share -a`, which empties its
/// file and then adds one dataset at a time. A reload would revoke the state of the missing lines.
const PATIENCE: Duration = Duration::from_secs(30);
const RETRY_INTERVAL: Duration = Duration::from_secs(60);

/// The exports file and those in its directory.
type Files = BTreeMap<PathBuf, Version>;

#[derive(Clone, Default, PartialEq)]
struct Version {
    /// With the birth time, since a number is used again.
    inode: (u64, Option<SystemTime>),
    /// The size and ctime.
    stamp: (u64, i64, i64),
    text: Arc<Vec<u8>>,
}

pub struct ExportsWatch {
    file: PathBuf,
    loaded: Files,
    /// What the last reload was for, even if it failed.
    tried: Files,
    /// Set if it failed. Its cause can pass while no file changes.
    retry_at: Option<Instant>,
    previous: Files,
    /// Until then, a file that has been cut or removed may yet be written again.
    patient_until: Instant,
}

impl ExportsWatch {
    /// Call it before the exports are read, so that no change is missed.
    pub fn new(file: &Path) -> io::Result<Self> {
        let file = path::absolute(file)?;
        let loaded = files(&file, &Files::new());
        Ok(Self {
            file,
            tried: loaded.clone(),
            retry_at: None,
            previous: loaded.clone(),
            loaded,
            patient_until: Instant::now(),
        })
    }

    pub fn start(mut self, server: Weak<RunningServer>) -> io::Result<()> {
        threads::start_task("exports-watch", move |task| {
            loop {
                thread::sleep(INTERVAL);
                let Some(server) = server.upgrade() else {
                    return;
                };
                task.restartable_step(|| {
                    if self.is_due(Instant::now()) {
                        self.reload(&server);
                    }
                });
            }
        })
    }

    fn is_due(&mut self, now: Instant) -> bool {
        let present = files(&self.file, &self.previous);
        if present != self.previous {
            let is_rewritten = |(path, old): (_, &Version)| match present.get(path) {
                Some(new) if new.inode != old.inode && !new.text.is_empty() => false,
                new => loses_lines(old, new),
            };
            let is_still_short = |(path, old): (_, &Version)| {
                present.get(path) != self.previous.get(path) && loses_lines(old, present.get(path))
            };
            if (now < self.patient_until && self.loaded.iter().any(is_still_short))
                || self.previous.iter().any(is_rewritten)
                || ends_mid_line(&self.previous, &present)
            {
                self.patient_until = now + PATIENCE;
            }
            self.previous = present;
            return false;
        }
        let further = |(path, _): &(&PathBuf, &Version)| **path != self.file;
        let is_loaded = (present.iter().filter(further)).eq(self.loaded.iter().filter(further));
        let can_skip = match self.retry_at {
            None => is_loaded,
            Some(retry_at) => present == self.tried && now < retry_at,
        };
        if can_skip {
            return false;
        }
        let only_adds = !ends_mid_line(&self.loaded, &present)
            && !(self.loaded.iter()).any(|(path, old)| loses_lines(old, present.get(path)));
        only_adds || now >= self.patient_until
    }

    fn reload(&mut self, server: &RunningServer) {
        self.tried.clone_from(&self.previous);
        let is_unchanged = || files(&self.file, &self.tried) == self.tried;
        let outcome = server.reload_if(is_unchanged);
        self.retry_at = outcome.is_err().then(|| Instant::now() + RETRY_INTERVAL);
        if outcome.is_ok() {
            self.loaded.clone_from(&self.tried);
        }
    }
}

fn loses_lines(old: &Version, new: Option<&Version>) -> bool {
    let is_end = |byte: &u8| *byte == b'\n';
    let kept: HashSet<_> = new.iter().flat_map(|it| it.text.split(is_end)).collect();
    (old.text.split(is_end)).any(|line| !line.is_empty() && !kept.contains(line))
}

/// A line that is cut after its path would admit everyone.
fn ends_mid_line(old: &Files, new: &Files) -> bool {
    let mut changed = new.iter().filter(|(path, it)| old.get(*path) != Some(it));
    changed.any(|(_, it)| it.text.last().is_some_and(|byte| *byte != b'\n'))
}

/// Reads only those that differ from `known`. The reload reports what cannot be read.
fn files(file: &Path, known: &Files) -> Files {
    let version = |path: &PathBuf| {
        let status = path.metadata().ok().filter(|it| it.is_file())?;
        let inode = (status.ino(), status.created().ok());
        let stamp = (status.size(), status.ctime(), status.ctime_nsec());
        let text = match known.get(path) {
            Some(it) if (it.inode, it.stamp) == (inode, stamp) => Arc::clone(&it.text),
            _ => Arc::new(fs::read(path).ok()?),
        };
        Some(Version { inode, stamp, text })
    };
    let further = ExportsFile::further_files(file).unwrap_or_default();
    let paths = further.into_iter().chain([file.into()]);
    paths
        .map(|path| {
            let version = version(&path).unwrap_or_default();
            (path, version)
        })
        .collect()
}
