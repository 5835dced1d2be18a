//! The election of the leader: the one member of a group that may serve. Start at [`Candidate`].
//! The shared state is in etcd, and nothing here has a lock.
//!
//! An etcd lease only tells which members seem to be alive, and can end early: when a former etcd
//! leader wakes, etcd 3.4 may revoke a lease that is being renewed. So the leader key has no lease,
//! and `takeover` says when a standby may claim it. That relies on linearizable reads, and on
//! clocks that run at about the same rate.

mod candidate;
mod leader_writer;
mod membership;
mod takeover;

pub use candidate::{Candidate, Deadlines, boot_time};
pub use leader_writer::Leadership;
pub(crate) use leader_writer::{LeaderWriter, MAX_OPERATIONS};
pub use membership::{Member, Membership};
