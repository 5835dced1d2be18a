//! Adding up the timed parts of a round.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::latency::Latencies;
use crate::usage::{CpuTime, Switches};

#[derive(Debug, Default)]
pub struct Round {
    pub elapsed: Duration,
    /// What the rate counts.
    pub operations: u64,
    /// Empty for the floor.
    pub latencies: Latencies,
    /// This process's: the client's, or the floor's.
    pub own_cpu: CpuTime,
    pub server_cpu: CpuTime,
    pub server_switches: u64,
}

pub(super) struct Stopwatch {
    server: Option<(u32, Switches, CpuTime)>,
    own_cpu: CpuTime,
    started: Instant,
}

impl Stopwatch {
    /// The slow readings come first here and last in `stop`, so that they are not measured.
    pub(super) fn start(server: Option<u32>) -> Result<Self> {
        let read = |pid| anyhow::Ok((pid, Switches::of_process(pid)?, CpuTime::of_process(pid)?));
        Ok(Self {
            server: server.map(read).transpose()?,
            own_cpu: CpuTime::of_this_process()?,
            started: Instant::now(),
        })
    }

    pub(super) fn stop(self, round: &mut Round) -> Result<()> {
        round.elapsed += self.started.elapsed();
        round.own_cpu += CpuTime::of_this_process()? - self.own_cpu;
        if let Some((pid, switches, cpu)) = self.server {
            round.server_cpu += CpuTime::of_process(pid)? - cpu;
            round.server_switches += Switches::of_process(pid)?.since(&switches);
        }
        Ok(())
    }
}
