//! Trying a start while another server uses the state directory, which is only read.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, io, thread};

use nfs4_export::{Exports, MayWait, Settings, SetupError};

use super::{Server, StartError};
use crate::config::Config;
use crate::runtime::random;
use crate::store::{StateDirectory, StoreError};

/// Loading exports writes to the state directory, so the check has one of its own inside that.
const SCRATCH_DIR: &str = "upgrade-check";
/// It tells a disk from its clone.
const ROOTS_FILE: &str = "roots";
/// A copy of the records looks damaged if the server wrote them meanwhile.
const READS_OF_RECORDS: usize = 10;
const PAUSE_BETWEEN_READS: Duration = Duration::from_millis(20);

impl Server {
    /// Fails where a start would, or if it would find no records, or could serve none of the exports.
    /// Gives the reasons for those that it would skip.
    pub fn check(config: &Config) -> Result<Vec<SetupError>, StartError> {
        config.check_security()?;
        config.audit.iter().try_for_each(|it| it.check())?;
        let directory = StateDirectory::open_unlocked(&config.state_dir)?;
        directory.local_identity()?;
        check_records(&directory)?;

        load_exports(config, &ScratchDir::inside(directory.path())?)
    }
}

fn check_records(directory: &StateDirectory) -> Result<(), StoreError> {
    for _ in 1..READS_OF_RECORDS {
        match directory.check_records() {
            Err(StoreError::DamagedRecords(_)) => thread::sleep(PAUSE_BETWEEN_READS),
            outcome => return outcome,
        }
    }
    directory.check_records()
}

/// A state directory for a trial load of the exports. Dropping it removes it.
pub(super) struct ScratchDir(PathBuf);

impl ScratchDir {
    /// A server can start with a full state directory, so the check must do without room there.
    fn inside(state_dir: &Path) -> io::Result<Self> {
        let _ = fs::remove_dir_all(state_dir.join(SCRATCH_DIR));
        Self::make(state_dir.join(SCRATCH_DIR), state_dir).or_else(|_| Self::temporary(state_dir))
    }

    pub(super) fn temporary(state_dir: &Path) -> io::Result<Self> {
        let unique = u64::from_ne_bytes(random::bytes()?);
        Self::make(
            env::temp_dir().join(format!("nfs4d-check-{unique:x}")),
            state_dir,
        )
    }

    fn make(path: PathBuf, state_dir: &Path) -> io::Result<Self> {
        let failed = |error: io::Error| {
            io::Error::new(
                error.kind(),
                format!("cannot make {}: {error}", path.display()),
            )
        };
        DirBuilder::new()
            .mode(0o700)
            .create(&path)
            .map_err(failed)?;
        let _ = fs::copy(state_dir.join(ROOTS_FILE), path.join(ROOTS_FILE));
        Ok(Self(path))
    }

    pub(super) fn exports(&self) -> Result<Exports, SetupError> {
        // No handle leaves the check, so any key will do.
        Exports::new(Settings::new([0; 16], &self.0))
    }
}

impl Drop for ScratchDir {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

fn load_exports(config: &Config, scratch: &ScratchDir) -> Result<Vec<SetupError>, StartError> {
    let state_dir = config.state_dir.canonicalize()?;
    let (mut specs, mut skipped) = (Vec::new(), Vec::new());
    for spec in &config.exports {
        match spec.path.canonicalize() {
            Ok(path) if path.starts_with(&state_dir) => {
                skipped.push(SetupError::InsideStateDir(path));
            }
            _ => specs.push(spec.clone()),
        }
    }
    let exports = scratch.exports()?;
    #[expect(clippy::disallowed_methods, reason = "no request is being served")]
    skipped.extend(exports.load(&specs, MayWait::here()));
    match skipped.pop_if(|_| exports.served().is_empty()) {
        Some(error) => Err(error.into()),
        None => Ok(skipped),
    }
}
