//! One stream of READs and WRITEs, with one request in flight.

use std::ops::Range;
use std::rc::Rc;

use anyhow::{Result, ensure};
use bytes::Bytes;
use nfs4_client::Client;
use nfs4_wire::{FileHandle, Stability::Unstable, StateId};

use crate::data_path::meter::Meter;

#[derive(Clone, Copy)]
pub(super) struct Pattern {
    /// How many streams follow this pattern.
    pub(super) streams: usize,
    pub(super) block: u32,
    pub(super) random: bool,
    pub(super) read_percent: u8,
    pub(super) commits: Commits,
    /// Whether its READs and WRITEs make up the rate.
    pub(super) counts: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Commits {
    Never,
    AtEnd,
    /// After this many WRITEs, and at the end.
    Every(u32),
}

pub(super) struct Transfer {
    pub(super) client: Client,
    pub(super) file: FileHandle,
    pub(super) stateid: StateId,
    pub(super) pattern: Pattern,
    /// The numbers of the blocks that it uses. A sequential stream wraps around.
    pub(super) blocks: Range<u64>,
    pub(super) data: Bytes,
}

impl Transfer {
    pub(super) async fn run(self, meter: Rc<Meter>, seed: u64) -> Result<()> {
        let (client, file, stateid, pattern) =
            (&self.client, &self.file, self.stateid, self.pattern);
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut uncommitted, mut verifier) = (0, None);
        let mut check = |new| {
            let first = *verifier.get_or_insert(new);
            ensure!(first == new, "the write verifier changed");
            Ok(())
        };
        for next in self.blocks.clone().cycle() {
            let drawn = pattern.random.then(|| random.u64(self.blocks.clone()));
            let offset = drawn.unwrap_or(next) * u64::from(pattern.block);
            let moved = if random.u8(..100) < pattern.read_percent {
                let read = || client.read(file, stateid, offset, pattern.block);
                meter.request(pattern.counts, read).await?.data.len()
            } else {
                let write = || client.write(file, stateid, offset, self.data.clone(), Unstable);
                let written = meter.request(pattern.counts, write).await?;
                check(written.verifier)?;
                uncommitted += 1;
                written.count as usize
            };
            let asked = self.data.len();
            ensure!(moved == asked, "the server moved {moved} of {asked} bytes");

            let is_last = meter.is_time_up();
            if pattern.commits == Commits::Every(uncommitted)
                || (is_last && pattern.commits != Commits::Never)
            {
                check(meter.request(false, || client.commit(file)).await?)?;
                uncommitted = 0;
            }
            if is_last {
                break;
            }
        }
        Ok(())
    }
}
