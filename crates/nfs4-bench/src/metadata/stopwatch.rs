//! Adding up the timed parts of a round.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::latency::Latencies;
use crate::usage::{CpuTime, Switches};

#[derive(Debug, Default)]
pub struct Round {
    pub elapsed: Duration,
    /// The numerator of the rate.
    pub operations: u64,
    /// Empty for local calls.
    pub latencies: Latencies,
    /// The CPU time of this process, which runs the client or the local calls.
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
        let own_cpu = CpuTime::of_this_process()?;
        round.own_cpu.add_between(self.own_cpu, own_cpu);
        if let Some((pid, switches, cpu)) = self.server {
            round.server_cpu.add_between(cpu, CpuTime::of_process(pid)?);
            round.server_switches += Switches::of_process(pid)?.since(&switches);
        }
        Ok(())
    }
}
