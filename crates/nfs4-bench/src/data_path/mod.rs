//! The data path: READ, WRITE and COMMIT workloads that run against any server. `workloads.rs` lists them.

mod file_io;
pub mod meter;
mod transfer;
mod workloads;

use std::net::SocketAddr;
use std::rc::Rc;

use anyhow::{Context, Result};
use nfs4_client::{Client, ClientOptions};
use nfs4_wire::FileHandle;

pub use file_io::{FileIo, OpenFiles};
pub use workloads::WORKLOADS;

use crate::baselines::Baseline;
use crate::connect::connect_to_path;
use crate::retry::retry;
use crate::scratch::Scratch;
use crate::servers::nfs4d::DataPath;

/// Enough for every stream of any workload.
const SLOTS: u32 = 128;

pub struct Workload {
    pub name: &'static str,
    pub about: &'static str,
    /// The rate's unit, and how many of that unit one request counts for.
    pub unit: (&'static str, f64),
    pub io: FileIo,
    /// Applies to nfs4d and to its baseline, unless `--server` names the server.
    pub conditions: DataPath,
    pub baseline: Option<Baseline>,
    pub beside_ganesha: bool,
}

/// A new directory on a server, for one workload.
pub struct WorkDirectory {
    pub client: Client,
    pub directory: FileHandle,
    /// File sizes are divided by this.
    pub shrink: u64,
    parent: FileHandle,
    name: String,
    /// Present if this program started the server.
    scratch: Option<Rc<Scratch>>,
}

impl WorkDirectory {
    pub async fn make(
        server: SocketAddr,
        options: ClientOptions,
        path: &str,
        shrink: u64,
        scratch: Option<Rc<Scratch>>,
    ) -> Result<Self> {
        let (client, parent) = connect_to_path(server, options.slots(SLOTS), path).await?;
        let name = format!("nfs4-bench-{:08x}", fastrand::u32(..));
        let made = retry!(client.mkdir(&parent, &name, 0o755));
        if made.is_err() {
            client.destroy().await?;
        }
        let directory = made.with_context(|| format!("cannot make a directory in {path}"))?;
        Ok(Self {
            client,
            directory,
            shrink,
            parent,
            name,
            scratch,
        })
    }

    /// Makes a file cold. This does nothing for a server that `--server` names.
    pub fn evict(&self, file: &str) -> Result<()> {
        let path = format!("{}/{file}", self.name);
        self.scratch.iter().try_for_each(|it| it.evict(&path))
    }

    /// Removes the directory, which must be empty, and the client's record.
    pub async fn leave(&self) -> Result<()> {
        retry!(self.client.remove(&self.parent, &self.name))?;
        Ok(self.client.destroy().await?)
    }
}
