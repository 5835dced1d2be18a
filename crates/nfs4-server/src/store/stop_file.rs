//! The record of a planned stop, as a file in the state directory. It is written in place, since
//! its token shows whether it is whole.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use nix::libc::O_NONBLOCK;

use super::StoreError;

pub(super) const NAME: &str = "planned-stop";

pub(super) struct StopFile(PathBuf);

impl StopFile {
    pub(super) fn beside(records: &Path) -> Self {
        Self(records.with_file_name(NAME))
    }

    pub(super) fn write(&self, record: &[u8]) -> Result<(), StoreError> {
        self.remove()?;
        let write = || {
            let mut options = File::options();
            options.write(true).create_new(true).mode(0o600);
            let mut file = options.open(&self.0)?;
            file.write_all(record)?;
            file.sync_all()?;
            File::open(self.0.with_file_name("."))?.sync_all()
        };
        write().map_err(|error| self.failed(error))
    }

    pub(super) fn read(&self, limit: u64) -> Result<Vec<u8>, StoreError> {
        let read = || {
            // Opening a FIFO would otherwise hang the start.
            let mut options = File::options();
            let file = options.read(true).custom_flags(O_NONBLOCK).open(&self.0)?;
            let length = file.metadata()?.len().min(limit);
            let mut record = Vec::new();
            record.try_reserve_exact(length.try_into().unwrap_or(usize::MAX))?;
            file.take(length).read_to_end(&mut record)?;
            Ok(record)
        };
        read().map_err(|error| self.failed(error))
    }

    pub(super) fn remove(&self) -> Result<(), StoreError> {
        match fs::remove_file(&self.0) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(self.failed(error)),
            _ => Ok(()),
        }
    }

    fn failed(&self, error: io::Error) -> StoreError {
        StoreError::PlannedStopIo(self.0.clone(), error)
    }
}
