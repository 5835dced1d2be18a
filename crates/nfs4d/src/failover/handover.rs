//! The supervisor's part in `nfs4d handover`.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use nfs4_failover::group::{Group, Member, Roll};
use tokio::time::{sleep, timeout};

use super::front::{Front, Role, not_serving};
use crate::control::Request;

const LONGEST_WAIT: Duration = Duration::from_secs(180);

/// Gives the host that serves afterwards.
pub fn run(front: &Front) -> anyhow::Result<String> {
    let (group, role) = (&front.group, front.role());
    let Role::Serving { id, handover } = &role else {
        bail!("{}", not_serving(&role));
    };
    // Clients are still served during this flush, and it leaves little for the last one.
    let flushed: anyhow::Result<()> = front.ask_server(&Request::Flush);
    flushed.context("this member goes on serving, because it cannot flush")?;
    let roll = front.runtime.block_on(Roll::read(group))?;
    ensure!(
        roll.standbys().next().is_some(),
        "the group {} has no standby, so this member goes on serving",
        group.name()
    );
    handover.notify_one();
    let wait = async { timeout(LONGEST_WAIT, successor(group, id)).await };
    let Ok(successor) = front.runtime.block_on(wait) else {
        bail!("no member has taken over in {LONGEST_WAIT:?}; see their logs");
    };
    if let Role::Starting { id } | Role::Serving { id, .. } = front.role() {
        ensure!(
            id != successor.id,
            "no standby could take over, so this member serves again; see their logs"
        );
    }
    Ok(successor.host)
}

async fn successor(group: &Group, predecessor: &str) -> Member {
    loop {
        let Ok(roll) = Roll::read(group).await else {
            sleep(group.heartbeat()).await;
            continue;
        };
        match roll.serving() {
            Some(member) if member.id != predecessor => return member.clone(),
            _ => group.await_change(roll.revision, group.heartbeat()).await,
        }
    }
}
