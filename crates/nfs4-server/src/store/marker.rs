//! An empty file in the state directory, without which the holdings and the token in the client
//! records count for nothing. Removing it takes no space, so it works on a full disk.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

pub(super) const NAME: &str = "clients.current";

pub struct Marker(PathBuf);

impl Marker {
    pub(super) fn beside(records: &Path) -> Self {
        Self(records.with_file_name(NAME))
    }

    pub(super) fn exists(&self) -> bool {
        fs::symlink_metadata(&self.0).is_ok_and(|it| it.is_file())
    }

    pub(super) fn create(&self) -> io::Result<()> {
        let mut options = File::options();
        options.append(true).create(true).mode(0o600);
        options.open(&self.0)?.sync_all()?;
        self.sync_directory()
    }

    pub(super) fn remove(&self) -> io::Result<()> {
        match fs::remove_file(&self.0) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => self.sync_directory(),
        }
    }

    fn sync_directory(&self) -> io::Result<()> {
        File::open(self.0.with_file_name("."))?.sync_all()
    }
}
