//! `nfs4d move-state`.

use nfs4_failover::store::{MemberDirectory, Moved};

use super::connect;
use crate::arguments::MoveState;
use crate::serve::NFS_PORT;
use crate::{output, state_dir};

pub fn move_state(arguments: &MoveState) -> anyhow::Result<()> {
    let group = connect::group(&arguments.etcd)?;
    let path = state_dir::chosen(arguments.state_dir.as_deref(), NFS_PORT)?;
    let moving = MemberDirectory::move_state(&path, &group, connect::host()?);
    let (path, name) = (path.display(), group.name());
    output::print(match connect::runtime()?.block_on(moving)? {
        Moved::Now { clients } => {
            format!("Moved {path} into the group {name}; clients on record: {clients}\n")
        }
        Moved::Before => format!("The group {name} has the state of {path} already\n"),
    })
}
