//! State and metadata: nfs4d beside a rival, and beside the same system calls made locally.

mod attributes;
mod directories;
mod loads;
mod local_calls;
mod row;
mod run;
mod stopwatch;
mod target;

use std::time::Duration;

use anyhow::Result;

pub use row::Row;
pub use stopwatch::Round;
pub use target::{GivenServer, Target};

use crate::scratch::ScratchOptions;
use crate::servers::nfs4d::{DataPath, Locking, Variant};
use crate::servers::{ganesha, nfs4d};
use run::{RowRun, Server};
use stopwatch::Watched;

pub struct Setup {
    pub scratch: ScratchOptions,
    pub minor: u32,
    /// How many connections share the session. Requests go round robin, as with `nconnect`.
    pub connections: u8,
    /// Divides the numbers of owners and files.
    pub shrink: u64,
    /// Whether the client offers a back channel.
    pub callbacks: bool,
    /// The length of a round, for a row without a fixed amount of work.
    pub length: Duration,
    /// Whether a row with a fixed amount of work repeats it until `length` has passed.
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
}

/// Runs one round. A target that is not given gets a new file system and a new server.
/// It needs a `LocalSet`.
pub async fn measure(row: Row, target: &Target, setup: &Setup) -> Result<Round> {
    let run_on = |server| RowRun {
        row,
        plan: row.plan(setup),
        setup,
        connections: match target {
            Target::Connections(count) => *count,
            _ => setup.connections,
        },
        server,
    };
    if let Target::Given(given) = target {
        let (directory, path) = given.make_work_directory()?;
        let server = Server {
            address: given.address,
            path,
            export: directory.path().into(),
            watched: Watched::Machine,
        };
        return loads::measure(&run_on(server)).await;
    }
    let scratch = setup.scratch.make(0)?;
    let export = row.durability();
    let start_nfs4d =
        |locking| nfs4d::start(&scratch, Variant { locking, export }, DataPath::default());
    let running = match target {
        Target::LocalCalls => return local_calls::measure(row, &scratch.export(), setup),
        Target::Ganesha => ganesha::start(&scratch)?,
        Target::GlobalMutex => start_nfs4d(Locking::GlobalMutex)?,
        _ => start_nfs4d(Locking::FineGrained)?,
    };
    if setup.announce {
        eprintln!("{row}: {target} is process {}", running.pid());
    }
    let server = Server {
        address: running.address(),
        path: "/".into(),
        export: scratch.export(),
        watched: Watched::Process(running.pid()),
    };
    loads::measure(&run_on(server)).await
}
