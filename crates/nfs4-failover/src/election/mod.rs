//! A failover group: several machines that agree, through etcd, on which of them serves.
//!
//! etcd's leases only tell who seems to be alive. They can end early: when a deposed leader wakes,
//! etcd 3.4 may revoke one that is being renewed. So the right to serve is a key without a lease,
//! and `takeover` says when it may be taken. That relies on linearizable reads, and on clocks
//! that run at about the same rate.

mod candidate;
mod leader_writer;
mod membership;
mod takeover;

pub use candidate::{Candidate, Deadlines, boot_time};
pub use leader_writer::Leadership;
pub(crate) use leader_writer::{LeaderWriter, MAX_OPERATIONS};
pub use membership::{Member, Membership};
