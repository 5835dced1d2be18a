//! How many threads the system allows this process, as far as it can be told.

use std::fs;
use std::num::NonZero;
use std::path::Path;

use rustix::process::{Resource, getrlimit};

/// One network thread for each core, but at most an eighth of the limit: workers need the rest.
pub(crate) fn network_threads() -> usize {
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
    let limits = getrlimit(Resource::Nproc).current.into_iter();
    let lowest = limits.chain(control_group_limit()).min();
    lowest.map_or(cores, |limit| (limit / 8).clamp(1, cores as u64) as usize)
}

/// The lowest `pids.max` of the server's control group and those above it, in version 1 or 2.
fn control_group_limit() -> Option<u64> {
    let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
    let directories = groups.lines().filter_map(|line| {
        let (controller, group) = line.split_once(':')?.1.split_once(":/")?;
        let top = Path::new("/sys/fs/cgroup").join(controller);
        matches!(controller, "" | "pids").then(|| top.join(group))
    });
    let limit = |group: &Path| {
        let text = fs::read_to_string(group.join("pids.max")).ok()?;
        text.trim().parse().ok()
    };
    directories
        .filter_map(|own| own.ancestors().filter_map(limit).min())
        .min()
}
