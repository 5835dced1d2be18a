//! Whether the machine, or the server's control group, is short of memory.

use std::fs;
use std::path::Path;

/// Memory is short when less than 1/`RESERVE` of it is available.
const RESERVE: u64 = 20;

pub(crate) fn is_short() -> bool {
    let machine = fs::read_to_string("/proc/meminfo").ok();
    machine.and_then(|text| machine_is_short(&text)) == Some(true)
        || own_group_is_short() == Some(true)
}

fn machine_is_short(meminfo: &str) -> Option<bool> {
    Some(field(meminfo, "MemAvailable:")? < field(meminfo, "MemTotal:")? / RESERVE)
}

fn own_group_is_short() -> Option<bool> {
    let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
    let own = groups.lines().find_map(|line| line.strip_prefix("0::/"))?;
    let read = |name| fs::read_to_string(Path::new("/sys/fs/cgroup").join(own).join(name)).ok();
    let limit = read("memory.max")?.trim().parse().ok()?;
    group_is_short(limit, &read("memory.stat")?)
}

/// The page cache does not count, since the kernel can take it back.
fn group_is_short(limit: u64, stat: &str) -> Option<bool> {
    let used = field(stat, "anon")? + field(stat, "shmem")? + field(stat, "slab_unreclaimable")?;
    Some(limit.saturating_sub(used) < limit / RESERVE)
}

fn field(text: &str, label: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        (words.next()? == label).then(|| words.next()?.parse().ok())?
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_short_below_a_twentieth_and_the_page_cache_is_not_counted() {
        let meminfo = |free| format!("MemTotal: 2000 kB\nMemFree: 1 kB\nMemAvailable: {free} kB\n");
        let machine = |free| machine_is_short(&meminfo(free));
        assert_eq!((machine(99), machine(100)), (Some(true), Some(false)));
        let stat = |n| format!("anon_thp 0\nanon {n}\nfile 1999\nshmem 0\nslab_unreclaimable 0\n");
        let group = |anon| group_is_short(2000, &stat(anon));
        assert_eq!((group(1901), group(1900)), (Some(true), Some(false)));
    }
}
