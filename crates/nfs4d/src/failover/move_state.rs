//! `nfs4d move-state`.

use nfs4_failover::{MemberDirectory, Moved};

use super::settings;
use crate::arguments::MoveState;
use crate::config::{NFS_PORT, state_dir};
use crate::output;

pub fn move_state(arguments: &MoveState) -> anyhow::Result<()> {
    let group = settings::group(&arguments.etcd)?;
    let path = state_dir::resolve(arguments.state_dir.as_deref(), NFS_PORT)?;
    let moving = MemberDirectory::move_state(&path, &group, settings::host()?);
    let (path, name) = (path.display(), group.name());
    output::print(match nfs4_failover::runtime()?.block_on(moving)? {
        Moved::Now { clients } => {
            format!("Moved {path} into the group {name}; clients on record: {clients}\n")
        }
        Moved::Before => format!("The group {name} has the state of {path} already\n"),
    })
}
