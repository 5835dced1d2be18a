//! Whom a request acts as, and how a thread takes on those ids. It has no lock.
//!
//! Start at `ExportCaller`. Where a thread can take on all of a caller's ids, the kernel decides
//! access. Where it cannot, `access/rules.rs` decides for the caller's ids, and then the kernel for
//! the thread's.

mod caller;
mod id_map;
mod ids;
mod server;

pub use caller::ExportCaller;
pub use id_map::drop_unmapped_groups;
pub use ids::WireCredentials;
pub(crate) use ids::{IdGaps, Ids};
pub(crate) use server::ServerCredentials;

use rustix::fs::Mode;

/// Lets this thread create files with exactly the mode that it asks for.
pub(crate) fn clear_umask() {
    thread_local!(static CLEARED: () = {
        // Where a sandbox forbids a umask of the thread's own, the whole process's is cleared.
        let _ = nix::sched::unshare(nix::sched::CloneFlags::CLONE_FS);
        rustix::process::umask(Mode::empty());
    });
    CLEARED.with(|()| ());
}
