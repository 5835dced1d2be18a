//! Joins `nfs4-failover` to the arguments and the control protocol. A build without the `etcd`
//! feature has `absent.rs` in place of this module.

mod move_state;
mod proxy;
mod settings;
mod supervise;

pub use move_state::move_state;
pub use nfs4_failover::SupervisorLink;
pub use settings::group;
pub use supervise::supervise;
