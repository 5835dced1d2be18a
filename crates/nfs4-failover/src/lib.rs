//! Internal to nfs4d: failover groups. Several machines agree, through etcd, on which one serves.
//!
//! Start at [`Supervisor`]. A module uses only those declared above it.

#![cfg(feature = "etcd")]

// The one error type.
mod error;

// Requests to etcd, and the names of a group's keys.
mod etcd;

// Which member is the leader, and until when it may serve.
mod election;

// The identity and the client records, in etcd.
mod store;

// The server's end of its link to the supervisor, and the timer that kills it at its deadline.
mod link;

// The parent process, which runs the hooks and the server while its member is the leader.
mod supervisor;

#[cfg(test)]
mod tests;

pub use election::{Member, Membership};
pub use error::GroupError;
pub use etcd::{ClientCertificate, Group, Login, Settings, runtime};
pub use link::SupervisorLink;
pub use store::{MemberDirectory, Moved};
pub use supervisor::{Hooks, Role, StopSignal, Supervisor, SupervisorHandle};
