//! The CPU time and the context switches of a process, and the machine's busy time.

use std::collections::HashMap;
use std::time::Duration;
use std::{fs, io, thread};

use anyhow::{Context, Result};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::{TimeVal, TimeValLike};

/// The unit of times in /proc.
const TICK: Duration = Duration::from_millis(10);

/// The CPU time of all the threads of a process.
#[derive(Debug, Clone, Copy, Default)]
pub struct CpuTime {
    pub user: Duration,
    pub system: Duration,
}

impl CpuTime {
    pub fn of_process(pid: u32) -> Result<Self> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
        let field = |index| {
            let (_name, fields) = stat.rsplit_once(") ")?;
            Some(TICK * fields.split(' ').nth(index)?.parse().ok()?)
        };
        let times = field(11).zip(field(12));
        let (user, system) = times.context("/proc has an unknown format")?;
        Ok(Self { user, system })
    }

    /// Exact, where /proc counts ticks.
    pub fn of_this_process() -> Result<Self> {
        let usage = getrusage(UsageWho::RUSAGE_SELF)?;
        let duration = |time: TimeVal| Duration::from_micros(time.num_microseconds() as u64);
        Ok(Self {
            user: duration(usage.user_time()),
            system: duration(usage.system_time()),
        })
    }

    pub fn total(self) -> Duration {
        self.user + self.system
    }

    /// Adds the time that was used between two readings.
    pub fn add_between(&mut self, earlier: Self, later: Self) {
        self.user += later.user.saturating_sub(earlier.user);
        self.system += later.system.saturating_sub(earlier.system);
    }
}

/// How long the CPUs have run any task, or `None` on a kernel without `CONFIG_SCHEDSTATS`.
pub fn machine_busy_time() -> Result<Option<Duration>> {
    // A task's time is added when it leaves its CPU.
    thread::sleep(Duration::from_micros(100));
    match fs::read_to_string("/proc/schedstat") {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        text => Ok(Some(
            busy_time_in(&text?).context("/proc has an unknown format")?,
        )),
    }
}

fn busy_time_in(schedstat: &str) -> Option<Duration> {
    let cpus = schedstat.lines().filter(|line| line.starts_with("cpu"));
    cpus.map(|line| Some(Duration::from_nanos(line.split(' ').nth(7)?.parse().ok()?)))
        .sum()
}

/// Context switches, voluntary or not. They are kept by thread because a thread that ends takes
/// its count with it, which would make a total run backwards.
#[derive(Debug)]
pub struct Switches(HashMap<std::ffi::OsString, u64>);

impl Switches {
    pub fn of_process(pid: u32) -> Result<Self> {
        let mut by_thread = HashMap::new();
        for task in fs::read_dir(format!("/proc/{pid}/task"))? {
            let task = task?;
            let Ok(status) = fs::read_to_string(task.path().join("status")) else {
                continue;
            };
            let counts = status
                .lines()
                .filter_map(|line| line.split_once("voluntary_ctxt_switches:"))
                .map(|(_, count)| count.trim().parse::<u64>());
            by_thread.insert(task.file_name(), counts.sum::<Result<_, _>>()?);
        }
        Ok(Self(by_thread))
    }

    pub fn since(&self, earlier: &Self) -> u64 {
        let before = |thread| earlier.0.get(thread).copied().unwrap_or(0);
        let new = |(thread, count): (_, &u64)| count.saturating_sub(before(thread));
        self.0.iter().map(new).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_busy_time_is_the_sum_of_each_cpus_running_time() {
        let schedstat = "version 17\ntimestamp 4294\ncpu0 0 0 3 4 5 6 700 80 9\n\
                         domain0 MC 3 1 1 1 1 1 1 1\ncpu1 0 0 3 4 5 6 21 80 9\n";
        assert_eq!(busy_time_in(schedstat), Some(Duration::from_nanos(721)));
        assert_eq!(busy_time_in("cpu0 0 0\n"), None);
    }
}
