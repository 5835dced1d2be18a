//! A file handle leads to its own file, or is stale.

mod overlayfs;
mod searches;
mod unstable_inodes;
mod validity;
mod without_root;

use std::path::{Path, PathBuf};
use std::{fs, thread};

use nfs4_client::{Client, Outcome, Result};
use nfs4_tests::{Server, Setup, StorageKind, eventually};
use nfs4_wire::{FileHandle, StateId, Status, attr};

const USER: u32 = 4321;

struct ServerAndClient {
    client: Client,
    server: Server,
}

impl ServerAndClient {
    async fn start(setup: Setup) -> Self {
        let server = setup.start();
        let client = server.client(2).await;
        Self { client, server }
    }

    async fn at(export: PathBuf) -> Self {
        Self::start(Setup {
            user: None,
            ..Setup::existing(export)
        })
        .await
    }

    /// The server cannot open files by handle.
    async fn without_root() -> Self {
        Self::start(Setup::unprivileged()).await
    }

    /// Kills the server, and starts it again after `meanwhile`.
    async fn crash(&mut self, meanwhile: impl FnOnce()) {
        self.client.destroy().await.unwrap();
        self.server.kill();
        meanwhile();
        self.server.restart();
        self.client = self.server.client(2).await;
    }

    async fn handle(&self, path: &str) -> FileHandle {
        self.client.lookup_path(path).await.unwrap()
    }

    async fn read(&self, file: &FileHandle) -> Result<String, Status> {
        match self.client.read(file, StateId::ANONYMOUS, 0, 100).await {
            Ok(read) => Ok(String::from_utf8(read.data.to_vec()).unwrap()),
            failed => Err(failed.status()),
        }
    }

    async fn fileid(&self, file: &FileHandle) -> Option<u64> {
        let attributes = self.client.getattr(file, &[attr::FILEID]).await;
        attributes.unwrap().fileid
    }

    /// Waits until the server has closed everything below its export's root.
    async fn wait_until_files_are_closed(&self) {
        let export = self.server.path("");
        let is_inside = |path: PathBuf| path != export && path.starts_with(&export);
        let is_idle = async || {
            let descriptors = fs::read_dir(format!("/proc/{}/fd", self.server.pid())).unwrap();
            let mut paths = descriptors.filter_map(|it| fs::read_link(it.ok()?.path()).ok());
            Ok(!paths.any(is_inside))
        };
        eventually("idle files are closed", is_idle).await.unwrap();
    }
}

/// Makes files that hold their own paths.
fn fill(top: &Path, paths: &[&str]) {
    for path in paths {
        fs::create_dir_all(top.join(path).parent().unwrap()).unwrap();
        fs::write(top.join(path), path).unwrap();
    }
}

/// Runs a case on several file systems at once, since most of it is waiting.
fn on_each(kinds: &[(StorageKind, &str)], case: impl AsyncFn(StorageKind, &str) + Sync) {
    thread::scope(|scope| {
        for &(kind, options) in kinds {
            let case = &case;
            let run = move || {
                let mut runtime = tokio::runtime::Builder::new_current_thread();
                let runtime = runtime.enable_all().build().unwrap();
                runtime.block_on(case(kind, options));
            };
            let named = thread::Builder::new().name(format!("{kind:?} {options}"));
            named.spawn_scoped(scope, run).unwrap();
        }
    });
}
