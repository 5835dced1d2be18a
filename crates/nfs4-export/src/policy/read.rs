//! Reading exports files from the disk, and giving the parser its answers from the outside.

use super::{Diagnostic, ExportsFile, KnownHosts};
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

impl ExportsFile {
    /// Reads `path`, and then `*.exports` in the directory `path.d`. It looks host names up.
    /// `path` may be missing if that directory is there.
    pub fn read(path: &Path, hosts: &mut KnownHosts) -> Result<Self, Diagnostic> {
        Self::read_all(path, hosts).or_first_error()
    }

    /// Like [`read`](Self::read), but goes on after each of the [`errors`](Self::errors).
    pub fn read_all(path: &Path, hosts: &mut KnownHosts) -> Self {
        let mut table = Self::default();
        let unreadable = |file: &Path, error: io::Error| Diagnostic {
            file: file.into(),
            line: None,
            message: format!("cannot read it: {error}"),
        };
        let directory = directory_of(path);
        let more = files_in(&directory).unwrap_or_else(|error| {
            table.errors.push(unreadable(&directory, error));
            Vec::new()
        });
        // A machine that shares only ZFS datasets has no /etc/exports.
        let is_absent = path
            .symlink_metadata()
            .is_err_and(|it| it.kind() == NotFound);
        let first = (!is_absent || !directory.is_dir()).then(|| path.into());

        hosts.begin_table();
        for file in first.into_iter().chain(more) {
            let canonicalize = |path: &Path| path.canonicalize().ok();
            match fs::read(&file) {
                Ok(text) => table.add_file(&file, &text, &mut |it| hosts.look_up(it), canonicalize),
                Err(error) => table.errors.push(unreadable(&file, error)),
            }
        }
        table
    }

    /// The files that [`read`](Self::read) takes after `path`.
    pub fn further_files(path: &Path) -> io::Result<Vec<PathBuf>> {
        files_in(&directory_of(path))
    }
}

fn directory_of(path: &Path) -> PathBuf {
    let mut directory = path.as_os_str().to_owned();
    directory.push(".d");
    directory.into()
}

fn files_in(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(directory) {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut files = Vec::new();
    for entry in entries {
        let path = entry?.path();
        let name = path.file_name().unwrap_or_default().as_bytes();
        if name.ends_with(b".exports") && !name.starts_with(b".") && !path.is_dir() {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}
