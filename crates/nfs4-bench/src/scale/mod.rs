//! How memory and the cost of a request follow the number of clients, opens, files and exports,
//! how much one client or user can slow another, and how long a restart holds up a client.

mod clients;
mod cost;
mod exports;
mod flood;
mod growth;
mod memory;
mod neighbours;
mod opens;
mod restart;
mod small_files;
mod streams;
mod table;
mod testbed;
mod tree;
mod users;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::scratch::ScratchOptions;
use cost::Cost;
use memory::MemoryLog;
pub use neighbours::Neighbour;
pub use restart::Restart;
use streams::for_each;
use table::Row;
pub use table::Table;
use testbed::{Endpoint, Testbed};
use tree::{PER_DIRECTORY, Tree, expect_empty};

const DESCRIPTORS: u64 = 20_000;
/// `--shrink` does not lower the `nfs4d` program's limit on descriptors below this.
const FEWEST_DESCRIPTORS: u64 = 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Case {
    /// Memory with 1,000,000 files open, twice over
    Opens,
    /// Memory with 10,000 clients, twice over
    Clients,
    /// The cost of a request at ten times the clients, opens or directory entries
    Growth,
    /// One client's latency while another floods the server with writes
    Flood,
    /// Memory while 1,000,000 small files are copied
    SmallFiles,
    /// One client's errors and latency beside each bad neighbour (needs root and nfs4d)
    Neighbours,
    /// 5,000 exports, each a file system of its own, beside one (needs root and nfs4d)
    Exports,
    /// The pause in a planned restart, beside NFS-Ganesha (needs root and nfs4d)
    Restart,
    /// One user's latency while another floods the same session (needs root and nfs4d)
    Users,
}

/// The settings of all cases.
pub struct Setup {
    pub scratch: ScratchOptions,
    pub minor: u32,
    pub shrink: u64,
    pub round: Duration,
    pub rounds: u32,
    /// `None` for the `nfs4d` in this program's directory.
    pub nfs4d: Option<PathBuf>,
    /// Another `nfs4d`, which [`Case::Users`] measures in turns with the first.
    pub earlier: Option<PathBuf>,
    /// Empty for all.
    pub neighbours: Vec<Neighbour>,
    /// Empty for all.
    pub restarts: Vec<Restart>,
}

impl Setup {
    fn shrunk(&self, count: usize) -> usize {
        count.div_ceil(self.shrink as usize)
    }
}

impl Case {
    /// Whether it runs the `nfs4d` program, which is built apart from this one.
    pub fn needs_nfs4d(self) -> bool {
        matches!(
            self,
            Self::Neighbours | Self::Exports | Self::Restart | Self::Users
        )
    }

    /// Sets this process's limit of descriptors, which its servers inherit. It needs a `LocalSet`.
    pub async fn run(self, setup: &Setup) -> Result<Table> {
        ensure!(setup.minor > 0, "scale needs sessions: use --minor 1 or 2");
        let mut descriptors = getrlimit(Resource::RLIMIT_NOFILE)?.1.min(DESCRIPTORS);
        setrlimit(Resource::RLIMIT_NOFILE, descriptors, descriptors)?;
        if self.needs_nfs4d() {
            descriptors = descriptors.min((DESCRIPTORS / setup.shrink).max(FEWEST_DESCRIPTORS));
        }
        let rows = match self {
            Self::Opens => opens::run(setup).await,
            Self::Clients => clients::run(setup).await,
            Self::Growth => growth::run(setup).await,
            Self::Flood => flood::run(setup).await,
            Self::SmallFiles => small_files::run(setup).await,
            Self::Neighbours => neighbours::run(setup, descriptors).await,
            Self::Exports => exports::run(setup, descriptors).await,
            Self::Restart => restart::run(setup, descriptors).await,
            Self::Users => users::run(setup, descriptors).await,
        };
        let case = self.to_string();
        let rows = rows.with_context(|| format!("{case}, with {descriptors} descriptors"))?;
        Ok(Table {
            case,
            descriptors,
            rows,
        })
    }
}
