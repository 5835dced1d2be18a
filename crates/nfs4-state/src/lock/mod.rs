//! Byte-range locks (RFC 8881 section 9).

mod file_locks;
mod intervals;
#[path = "../ops/lock.rs"]
mod lock;
#[path = "../mirror.rs"]
mod mirror;
#[path = "../types/range.rs"]
mod range;
mod range_table;
#[path = "../stateid/release.rs"]
mod release;
#[path = "../stateid/lock.rs"]
mod stateid;
mod waiters;

pub(crate) use file_locks::{BATCH, FileLocks};
pub use lock::{Conflict, Denied, LockRequest, Locked, Locker};
pub use mirror::MirrorGuard;
pub use range::{LockKind, LockOwner, Range};
pub(crate) use stateid::Lock;
