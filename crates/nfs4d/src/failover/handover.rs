//! The supervisor's part in `nfs4d handover`.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use nfs4_failover::election::{Member, Membership};
use nfs4_failover::etcd::Group;
use tokio::time::{sleep, timeout};

use super::proxy::{Proxy, Role, not_serving};
use crate::control::Request;

const TAKEOVER_TIMEOUT: Duration = Duration::from_secs(180);

/// Gives the host that serves afterwards.
pub fn run(proxy: &Proxy) -> anyhow::Result<String> {
    let (group, role) = (&proxy.group, proxy.role());
    let Role::Serving { id, handover } = &role else {
        bail!("{}", not_serving(&role));
    };
    // Clients are still served during this flush, and it leaves little for the last one.
    let flushed: anyhow::Result<()> = proxy.ask_server(&Request::Flush);
    flushed.context("this member goes on serving, because it cannot flush")?;
    let membership = proxy.runtime.block_on(Membership::read(group))?;
    ensure!(
        membership.standbys().next().is_some(),
        "the group {} has no standby, so this member goes on serving",
        group.name()
    );
    handover.notify_one();
    let wait = async { timeout(TAKEOVER_TIMEOUT, successor(group, id)).await };
    let Ok(successor) = proxy.runtime.block_on(wait) else {
        bail!("no member has taken over in {TAKEOVER_TIMEOUT:?}; see their logs");
    };
    if let Role::Starting { id } | Role::Serving { id, .. } = proxy.role() {
        ensure!(
            id != successor.id,
            "no standby could take over, so this member serves again; see their logs"
        );
    }
    Ok(successor.host)
}

async fn successor(group: &Group, predecessor: &str) -> Member {
    loop {
        let Ok(membership) = Membership::read(group).await else {
            sleep(group.heartbeat()).await;
            continue;
        };
        match membership.serving() {
            Some(member) if member.id != predecessor => return member.clone(),
            _ => {
                group
                    .wait_for_change(membership.revision, group.heartbeat())
                    .await
            }
        }
    }
}
