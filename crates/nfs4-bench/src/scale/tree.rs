//! Numbered files in numbered directories.

use std::fs::{self, File};
use std::path::Path;
use std::rc::Rc;
use std::{io, thread};

use anyhow::{Context, Result, ensure};
use nfs4_client::Client;
use nfs4_wire::{FileHandle, attr};

pub(super) const PER_DIRECTORY: usize = 1000;

#[derive(Clone)]
pub(super) struct Tree {
    pub(super) files: usize,
    pub(super) per_directory: usize,
    pub(super) directories: Rc<[FileHandle]>,
}

impl Tree {
    /// Makes empty files locally, which is quicker than through the server.
    pub(super) async fn make(
        export: &Path,
        root: &FileHandle,
        client: &Client,
        files: usize,
        per_directory: usize,
    ) -> Result<Self> {
        let count = files.div_ceil(per_directory);
        let threads = thread::available_parallelism()?.get();
        let fill = |first: usize| -> io::Result<()> {
            for index in (first..count).step_by(threads) {
                let directory = export.join(index.to_string());
                fs::create_dir(&directory)?;
                for file in (index * per_directory..files).take(per_directory) {
                    File::create_new(directory.join(file.to_string()))?;
                }
            }
            Ok(())
        };
        let filled = thread::scope(|scope| {
            let spawn = |first| scope.spawn(move || fill(first));
            let mut fillers = Vec::from_iter((0..threads).map(spawn)).into_iter();
            fillers.try_for_each(|it| it.join().expect("making files does not panic"))
        });
        filled.context("cannot make the files")?;

        let mut directories = Vec::new();
        for index in 0..count {
            directories.push(client.lookup(root, index.to_string()).await?);
        }
        Ok(Self {
            files,
            per_directory,
            directories: directories.into(),
        })
    }

    /// A file's directory and name.
    pub(super) fn directory_and_name(&self, file: usize) -> (&FileHandle, String) {
        let directory = &self.directories[file / self.per_directory];
        (directory, file.to_string())
    }

    pub(super) fn random_file(&self) -> (&FileHandle, String) {
        self.directory_and_name(fastrand::usize(..self.files))
    }
}

/// Checks with one GETATTR that a file is empty.
pub(super) async fn expect_empty(client: &Client, file: &FileHandle) -> Result<()> {
    let attributes = client.getattr(file, &[attr::CHANGE, attr::SIZE]).await?;
    let size = attributes.size;
    ensure!(size == Some(0), "an empty file has the size {size:?}");
    Ok(())
}
