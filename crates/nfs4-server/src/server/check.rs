//! Trying a start while another server uses the state directory, which is only read.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use nfs4_export::{Exports, MayWait, Settings, SetupError};

use super::{Server, StartError};
use crate::config::Config;
use crate::store::{StateDirectory, StoreError};

/// Loading exports writes to the state directory, so the check has one of its own inside that.
const SCRATCH_DIR: &str = "upgrade-check";
/// It tells a disk from its clone.
const ROOTS_FILE: &str = "roots";

impl Server {
    /// Fails where a start would, or if it could serve none of the exports. Gives the reasons for
    /// those that it would skip.
    pub fn check(config: &Config) -> Result<Vec<SetupError>, StartError> {
        config.check_security()?;
        let directory = StateDirectory::open_unlocked(&config.state_dir)?;
        directory.local_identity()?;

        let scratch = directory.path().join(SCRATCH_DIR);
        let _ = fs::remove_dir_all(&scratch);
        let made = DirBuilder::new().mode(0o700).create(&scratch);
        made.map_err(|error| StoreError::Io(directory.path().into(), error))?;
        let _ = fs::copy(directory.path().join(ROOTS_FILE), scratch.join(ROOTS_FILE));
        let skipped = load_exports(config, &scratch);
        let _ = fs::remove_dir_all(&scratch);
        skipped
    }
}

fn load_exports(config: &Config, scratch: &Path) -> Result<Vec<SetupError>, StartError> {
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
    // No handle leaves the check, so any key will do.
    let exports = Exports::new(Settings::new([0; 16], scratch))?;
    #[expect(clippy::disallowed_methods, reason = "no request is being served")]
    skipped.extend(exports.load(&specs, MayWait::here()));
    match skipped.pop_if(|_| exports.served().is_empty()) {
        Some(error) => Err(error.into()),
        None => Ok(skipped),
    }
}
