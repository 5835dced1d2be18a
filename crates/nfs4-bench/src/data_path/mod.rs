//! Named loads that run against any server. To add one, implement [`Workload`] and list it in [`WORKLOADS`].

mod file_io;
pub mod meter;
mod transfer;
mod workloads;

use std::net::SocketAddr;
use std::pin::Pin;
use std::rc::Rc;

use anyhow::{Context, Result};
use nfs4_client::{Client, ClientOptions};
use nfs4_wire::FileHandle;

pub use workloads::WORKLOADS;

use crate::baselines::Baseline;
use crate::connect::{connect_to_path, retry};
use crate::data_path::meter::Meter;
use crate::scratch::Scratch;
use crate::servers::nfs4d::DataPath;

/// Enough for every stream of any workload.
const SLOTS: u32 = 128;

pub type Work<'a, T> = Pin<Box<dyn Future<Output = Result<T>> + 'a>>;

pub trait Workload: Sync {
    /// Makes the files, untimed.
    fn prepare<'a>(&'a self, work_dir: &'a WorkDirectory) -> Work<'a, Box<dyn Load>>;
}

/// A workload that is ready on one server.
pub trait Load {
    /// Each makes requests through `meter` until the time is up.
    fn streams(&self, meter: &Rc<Meter>) -> Vec<Work<'static, ()>>;

    /// Untimed, after each round: leaves the server idle and ready for the next.
    fn reset<'a>(&'a self, work_dir: &'a WorkDirectory) -> Work<'a, ()>;

    /// Closes and removes the files.
    fn clean_up<'a>(&'a mut self, work_dir: &'a WorkDirectory) -> Work<'a, ()>;
}

pub struct Entry {
    pub name: &'static str,
    pub about: &'static str,
    /// The rate's unit, and how much of it one request is.
    pub unit: (&'static str, f64),
    pub workload: &'static dyn Workload,
    /// For an nfs4d that is started, and for its baseline alike.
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

    /// Makes a file cold. The cache of a server that was only named is out of reach.
    pub fn evict(&self, file: &str) -> Result<()> {
        let path = format!("{}/{file}", self.name);
        self.scratch
            .as_ref()
            .map_or(Ok(()), |scratch| scratch.evict(&path))
    }

    /// Removes the directory, which must be empty, and the client's record.
    pub async fn leave(&self) -> Result<()> {
        retry!(self.client.remove(&self.parent, &self.name))?;
        Ok(self.client.destroy().await?)
    }
}
