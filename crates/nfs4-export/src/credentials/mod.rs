//! Whom a request acts as, and how a thread takes on those ids. It has no lock.
//!
//! Start at `ExportCaller`. Where a thread can take on all of a caller's ids, the kernel decides
//! access. Where it cannot, `access/rules.rs` decides for the caller's ids, and then the kernel for
//! the thread's.

mod caller;
mod id_map;
mod ids;
mod server;
mod umask;

pub use caller::ExportCaller;
pub use id_map::drop_unmapped_groups;
pub use ids::WireCredentials;
pub(crate) use ids::{IdGaps, Ids};
pub(crate) use server::ServerCredentials;
pub(crate) use umask::{CallersUmask, clear_umask};
