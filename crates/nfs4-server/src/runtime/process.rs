//! Settings of the whole process, made before it has threads.

use rustix::process::{Resource, getegid, getgroups, getrlimit};

/// The descriptor table costs the kernel 8 bytes for each entry.
const PREPARED_DESCRIPTORS: u64 = 1 << 16;

/// Call this before any other thread starts. A server works without it, so failures are ignored.
pub fn prepare_process() {
    widen_descriptor_table();
    nfs4_export::drop_unmapped_groups();
    // A list of only the primary group grants nothing, but each change of credentials would have to
    // clear and restore it.
    if getgroups().is_ok_and(|groups| groups == [getegid()]) {
        let _ = rustix::thread::set_thread_groups(&[]);
    }
}

pub(crate) fn descriptor_limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// Once there are threads, each doubling of the table stops every open for several milliseconds.
fn widen_descriptor_table() {
    let highest = descriptor_limit().clamp(1, PREPARED_DESCRIPTORS) - 1;
    // Standard error is not duplicated, because closing the copy could wait for a file system.
    let _ = rustix::io::fcntl_dupfd_cloexec(std::io::stdin(), highest as i32);
}
