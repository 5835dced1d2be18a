//! How memory and the cost of a request follow the number of clients, opens and files.

mod clients;
mod flood;
mod growth;
mod opens;
mod small_files;
mod stage;
mod streams;
mod table;
mod tree;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

pub use table::Table;

const DESCRIPTORS: u64 = 20_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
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
}

/// What all cases are run with.
pub struct Setup {
    pub temp_dir: PathBuf,
    pub ext4: bool,
    pub minor: u32,
    pub shrink: u64,
    pub round: Duration,
    pub rounds: u32,
}

impl Setup {
    fn shrunk(&self, count: usize) -> usize {
        count.div_ceil(self.shrink as usize)
    }
}

impl Case {
    /// Sets this process's limit of descriptors, which its servers inherit. It needs a `LocalSet`.
    pub async fn run(self, setup: &Setup) -> Result<Table> {
        ensure!(setup.minor > 0, "scale needs sessions: use --minor 1 or 2");
        let descriptors = getrlimit(Resource::RLIMIT_NOFILE)?.1.min(DESCRIPTORS);
        setrlimit(Resource::RLIMIT_NOFILE, descriptors, descriptors)?;
        let rows = match self {
            Self::Opens => opens::run(setup).await,
            Self::Clients => clients::run(setup).await,
            Self::Growth => growth::run(setup).await,
            Self::Flood => flood::run(setup).await,
            Self::SmallFiles => small_files::run(setup).await,
        };
        let value = self.to_possible_value().expect("no case is hidden");
        let case = value.get_name().to_owned();
        let rows = rows.with_context(|| format!("{case}, with {descriptors} descriptors"))?;
        Ok(Table {
            case,
            descriptors,
            rows,
        })
    }
}
