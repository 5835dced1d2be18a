//! Joins `nfs4-failover` to the arguments and the control protocol. A build without the `etcd`
//! feature has `absent.rs` in place of this module.

mod proxy;
mod settings;
mod supervise;

pub use nfs4_failover::SupervisorLink;
use nfs4_failover::{MemberDirectory, Moved};

use crate::arguments::MoveState;
use crate::config::{NFS_PORT, state_dir};
use crate::output;
pub use settings::group;
pub use supervise::supervise;

/// `nfs4d move-state`.
pub fn move_state(arguments: &MoveState) -> anyhow::Result<()> {
    let group = settings::group(&arguments.etcd)?;
    let port = arguments.port.unwrap_or(NFS_PORT);
    let path = state_dir::resolve(arguments.state_dir.as_deref(), port)?;
    let moving = MemberDirectory::move_state(&path, &group, settings::host()?);
    let (path, name) = (path.display(), group.name());
    output::print(match nfs4_failover::runtime()?.block_on(moving)? {
        Moved::Now { clients } => {
            format!("Moved {path} into the group {name}; clients on record: {clients}\n")
        }
        Moved::Before => format!("The group {name} has the state of {path} already\n"),
    })
}
