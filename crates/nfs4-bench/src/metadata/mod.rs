//! State and metadata: nfs4d beside a rival, and beside the same system calls made locally.

mod attributes;
mod directories;
mod loads;
mod local_calls;
mod row;
mod run;
mod stopwatch;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};

pub use row::{Row, Target};
pub use stopwatch::Round;

use crate::scratch::Scratch;
use crate::servers::nfs4d::{Locking, Variant};
use crate::servers::{ganesha, nfs4d};
use run::RowRun;

const EXT4_BYTES: u64 = 4 << 30;

pub struct Setup {
    pub temp_dir: PathBuf,
    pub ext4: bool,
    pub minor: u32,
    /// Divides the numbers of owners and files.
    pub shrink: u64,
    /// Whether the client offers a back channel.
    pub callbacks: bool,
    /// How long a round of an endless load lasts.
    pub length: Duration,
    /// Whether a load with a fixed amount of work is repeated for as long.
    pub repeat: bool,
    /// Whether to print the server's process id on standard error.
    pub announce: bool,
}

impl Setup {
    fn shrunk(&self, count: u32) -> u32 {
        u64::from(count).div_ceil(self.shrink) as u32
    }

    fn wants_another_pass(&self, so_far: &Round) -> bool {
        so_far.operations == 0 || self.repeat && so_far.elapsed < self.length
    }

    fn scratch(&self) -> Result<Scratch> {
        if self.ext4 {
            Scratch::ext4(&self.temp_dir, EXT4_BYTES)
                .context("cannot make an ext4 (--no-ext4 does without)")
        } else {
            Scratch::directory(&self.temp_dir)
        }
    }
}

/// Runs one round, on a file system and a server of its own. It needs a `LocalSet`.
pub async fn measure(row: Row, target: Target, setup: &Setup) -> Result<Round> {
    let scratch = setup.scratch()?;
    let export = row.durability();
    let start_nfs4d = |locking| nfs4d::start(&scratch, Variant { locking, export });
    let server = match target {
        Target::Nfs4d => start_nfs4d(Locking::FineGrained)?,
        Target::GlobalMutex => start_nfs4d(Locking::GlobalMutex)?,
        Target::Ganesha => ganesha::start(&scratch)?,
        Target::LocalCalls => return local_calls::measure(row, &scratch.export(), setup),
    };
    if setup.announce {
        eprintln!("{row}: {target} is process {}", server.pid());
    }
    let run = RowRun {
        row,
        setup,
        server: &server,
        export: scratch.export(),
    };
    loads::measure(&run).await
}
