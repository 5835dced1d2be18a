//! Adding up the timed parts of a round.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::latency::Latencies;
use crate::usage::{CpuTime, Switches, machine_busy_time};

#[derive(Debug, Default)]
pub struct Round {
    pub elapsed: Duration,
    /// The numerator of the rate.
    pub operations: u64,
    /// How many of the operations were granted a delegation.
    pub delegations: u64,
    /// Empty for local calls.
    pub latencies: Latencies,
    /// The CPU time of this process, which runs the client or the local calls.
    pub own_cpu: CpuTime,
    /// This and the next are known for a server that this program started.
    pub server_cpu: Option<CpuTime>,
    pub server_switches: Option<u64>,
    /// The CPU time of every task, for a given server on a kernel that counts it.
    pub machine_cpu: Option<Duration>,
}

/// Whose CPU time is counted, beside this process's.
#[derive(Clone, Copy)]
pub(super) enum Watched {
    Nothing,
    Process(u32),
    /// For a server that may be the kernel.
    Machine,
}

pub(super) struct Stopwatch {
    server: Option<(u32, Switches, CpuTime)>,
    machine_cpu: Option<Duration>,
    own_cpu: CpuTime,
    started: Instant,
}

impl Stopwatch {
    /// The slow readings come first here and last in `stop`, so that they are not measured.
    pub(super) fn start(watched: Watched) -> Result<Self> {
        let (mut server, mut machine_cpu) = (None, None);
        match watched {
            Watched::Nothing => {}
            Watched::Process(pid) => {
                server = Some((pid, Switches::of_process(pid)?, CpuTime::of_process(pid)?));
            }
            Watched::Machine => machine_cpu = machine_busy_time()?,
        }
        Ok(Self {
            server,
            machine_cpu,
            own_cpu: CpuTime::of_this_process()?,
            started: Instant::now(),
        })
    }

    pub(super) fn stop(self, round: &mut Round) -> Result<()> {
        round.elapsed += self.started.elapsed();
        let own_cpu = CpuTime::of_this_process()?;
        round.own_cpu.add_between(self.own_cpu, own_cpu);
        if let Some((pid, switches, cpu)) = self.server {
            let used = round.server_cpu.get_or_insert_default();
            used.add_between(cpu, CpuTime::of_process(pid)?);
            *round.server_switches.get_or_insert(0) += Switches::of_process(pid)?.since(&switches);
        }
        if let Some(earlier) = self.machine_cpu
            && let Some(later) = machine_busy_time()?
        {
            *round.machine_cpu.get_or_insert_default() += later.saturating_sub(earlier);
        }
        Ok(())
    }
}
