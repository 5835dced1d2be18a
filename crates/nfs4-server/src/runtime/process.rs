//! Settings of the whole process, made before it has threads.

use rustix::process::{Resource, getegid, getgroups, getrlimit};

/// The kernel takes 8 bytes for each.
const PREPARED_DESCRIPTORS: u64 = 1 << 16;

/// Comes before any other thread starts. A server works without it, so failures are ignored.
pub fn prepare_process() {
    widen_descriptor_table();
    nfs4_export::drop_unmapped_groups();
    // Such a list grants nothing, and would have to be taken off and put back for each caller.
    if getgroups().is_ok_and(|groups| groups == [getegid()]) {
        let _ = rustix::thread::set_thread_groups(&[]);
    }
}

/// Once there are threads, each doubling of the table stops every open for several milliseconds.
fn widen_descriptor_table() {
    let allowed = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let highest = allowed.clamp(1, PREPARED_DESCRIPTORS) - 1;
    // Not the log, whose closing could wait for a file system.
    let _ = rustix::io::fcntl_dupfd_cloexec(std::io::stdin(), highest as i32);
}
