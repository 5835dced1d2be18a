//! The starting point of most tests.

use std::fs;
use std::os::unix::fs::{MetadataExt, lchown, symlink};

use nfs4_client::op::put_fh;
use nfs4_client::{Client, Open, OpenFile, OpenOwner, Reply, Result};
use nfs4_wire::{FileHandle, Op, Stability, StateId, Status, WriteResult};
use nix::sys::stat::Mode;

use crate::{Server, Setup};

/// A server, one client, and an export that holds a file of each common type, named as its field.
pub struct Fixture {
    pub client: Client,
    pub root: FileHandle,
    /// Holds [`Fixture::TEXT`].
    pub file: FileHandle,
    /// Empty.
    pub dir: FileHandle,
    /// Points at `dir`.
    pub link: FileHandle,
    pub fifo: FileHandle,
    pub server: Server,
}

impl Fixture {
    pub const TEXT: &str = "0123456789";

    pub async fn new(minor: u32) -> Result<Self> {
        Self::with(Setup::default(), minor).await
    }

    pub async fn with(setup: Setup, minor: u32) -> Result<Self> {
        let server = setup.start();
        server.write_file("file", Self::TEXT);
        fs::create_dir(server.path("dir")).unwrap();
        symlink("dir", server.path("link")).unwrap();
        nix::unistd::mkfifo(&server.path("fifo"), Mode::S_IRWXU).unwrap();
        for name in ["dir", "link", "fifo"] {
            lchown(server.path(name), server.setup.user, server.setup.user).unwrap();
        }
        server.chmod("file", 0o644);
        server.chmod("dir", 0o755);
        let client = server.client(minor).await;
        let root = client.root().await?;
        Ok(Self {
            file: client.lookup(&root, "file").await?,
            dir: client.lookup(&root, "dir").await?,
            link: client.lookup(&root, "link").await?,
            fifo: client.lookup(&root, "fifo").await?,
            client,
            root,
            server,
        })
    }

    /// Runs one operation on a file.
    pub async fn on(&self, file: &FileHandle, op: impl Into<Op>) -> Result<Reply> {
        self.client.run([put_fh(file), op.into()]).await
    }

    /// Opens a name in the root, for the open owner `owner`, which must be new.
    pub async fn open(
        &self,
        owner: &'static str,
        name: &str,
        how: Open,
    ) -> Result<(OpenOwner, OpenFile)> {
        let mut owner = self.client.open_owner(owner);
        let file = owner.open(&self.root, name, how).await?;
        Ok((owner, file))
    }

    /// Writes `x` at the start of a file.
    pub async fn write(&self, file: &FileHandle, stateid: StateId) -> Result<WriteResult> {
        self.client
            .write(file, stateid, 0, "x", Stability::Unstable)
            .await
    }

    /// The expected status in the client's minor version, where 4.0 and 4.1 differ.
    pub fn by_minor(&self, in_4_0: Status, later: Status) -> Status {
        if self.client.minor() == 0 {
            in_4_0
        } else {
            later
        }
    }

    /// Reads a file locally.
    pub fn contents(&self, name: &str) -> String {
        fs::read_to_string(self.server.path(name)).unwrap()
    }

    pub fn metadata(&self, name: &str) -> fs::Metadata {
        self.server.path(name).symlink_metadata().unwrap()
    }

    pub fn mode(&self, name: &str) -> u32 {
        self.metadata(name).mode() & 0o7777
    }

    pub fn exists(&self, name: &str) -> bool {
        self.server.path(name).symlink_metadata().is_ok()
    }
}
