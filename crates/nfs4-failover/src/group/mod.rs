//! A failover group: several machines that agree, through etcd, on which of them serves.
//!
//! etcd's leases only tell who seems to be alive. They can end early: when a deposed leader wakes,
//! etcd 3.4 may revoke one that is being renewed. So the right to serve is a key without a lease,
//! and `succession` says when it may be taken. That relies on linearizable reads, and on clocks
//! that run at about the same rate.

mod candidate;
mod cluster;
mod error;
pub(crate) mod keys;
mod roll;
mod settings;
mod succession;
mod tenure;
#[cfg(test)]
pub(crate) mod test_etcd;
#[cfg(test)]
mod tests;

pub use candidate::{Candidate, Deadlines, boot_time};
pub use cluster::Group;
pub use error::GroupError;
pub use roll::{Member, Roll};
pub use settings::{ClientCertificate, Login, Settings};
pub use tenure::Tenure;
pub(crate) use tenure::{MOST_OPERATIONS, Writes};
