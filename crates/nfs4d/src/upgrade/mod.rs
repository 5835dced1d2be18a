//! Replacing a running server by the installed program, in the same process.
//!
//! 1. `requests` takes the request. While the server goes on, `check` has the new program try all
//!    that it can of a start, as a child.
//! 2. `serve` makes a planned stop, and executes the new program with a `handoff` of its sockets, its
//!    lock and its permission groups.
//! 3. The new program answers the request once it serves. If it cannot start, it executes the old
//!    one again with the same handoff, and that answers.
//!
//! The flag `--check-upgrade`, the check's report and the handoff pass between releases, in both
//! directions. They may be added to but never changed.

pub mod check;
pub mod handoff;
pub mod invocation;
pub mod requests;

pub const IN_A_GROUP: &str = "a member of a failover group is not upgraded in place; restart the standbys, run `nfs4d handover` on the leader, and then restart that too";
