//! A server on a file system of its own, and how clients reach it.

use std::net::SocketAddr;

use anyhow::Result;
use nfs4_client::{Client, ClientOptions};
use nfs4_wire::FileHandle;
use nix::unistd::{getegid, geteuid};

use super::{Setup, Tree};
use crate::retry::retry;
use crate::scratch::Scratch;
use crate::servers::RunningServer;
use crate::servers::nfs4d::{self, DataPath, Durability, Locking, Variant};

pub(super) struct Testbed {
    // Declared first, so that the server is killed before its file system is unmounted.
    pub(super) server: RunningServer,
    pub(super) scratch: Scratch,
    pub(super) endpoint: Endpoint,
}

#[derive(Clone, Copy)]
pub(super) struct Endpoint {
    pub(super) address: SocketAddr,
    minor: u32,
}

impl Endpoint {
    pub(super) fn new(server: &RunningServer, setup: &Setup) -> Self {
        let (address, minor) = (server.address(), setup.minor);
        Self { address, minor }
    }

    /// The options for a new client.
    pub(super) fn options(self) -> ClientOptions {
        ClientOptions::minor(self.minor).user(geteuid().as_raw(), getegid().as_raw())
    }

    /// A new client, with a connection and a session of its own.
    pub(super) async fn connect(self) -> Result<Client> {
        let options = self.options();
        Ok(retry!(Client::connect(self.address, options.clone()))?)
    }

    /// A new client, and the export's root.
    pub(super) async fn connect_to_root(self) -> Result<(Client, FileHandle)> {
        let client = self.connect().await?;
        let root = client.root().await?;
        Ok((client, root))
    }
}

impl Testbed {
    pub(super) fn start(setup: &Setup, files: usize, export: Durability) -> Result<Self> {
        let scratch = setup.scratch.make(files)?;
        let locking = Locking::FineGrained;
        let server = nfs4d::start(&scratch, Variant { locking, export }, DataPath::default())?;
        Ok(Self::new(setup, server, scratch))
    }

    /// Makes empty files, and a new client that has looked up their directories.
    pub(super) async fn fill(&self, files: usize, per_directory: usize) -> Result<(Client, Tree)> {
        let (client, root) = self.endpoint.connect_to_root().await?;
        let export = self.scratch.export();
        let tree = Tree::make(&export, &root, &client, files, per_directory).await?;
        Ok((client, tree))
    }

    pub(super) fn new(setup: &Setup, server: RunningServer, scratch: Scratch) -> Self {
        let endpoint = Endpoint::new(&server, setup);
        Self {
            server,
            scratch,
            endpoint,
        }
    }
}
