//! Revoking a delegation before the kernel stops waiting for it. After `fs.lease-break-time` a
//! local program's open goes ahead, whatever the server has promised a client.

use std::fs;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nfs4_state::FileKey;
use tokio::time::timeout_at;

use crate::runtime::{clock, limited};
use crate::state::{Backend, show_client, show_file, show_users};

const SETTING: &str = "/proc/sys/fs/lease-break-time";
const KERNEL_DEFAULT_SECONDS: i64 = 45;
/// How long before the kernel's deadline revoking begins.
const MAX_MARGIN: Duration = Duration::from_secs(5);

/// Called after a broken kernel lease has caused a recall.
pub(super) async fn revoke_in_time(backend: Arc<Backend>, file: FileKey) {
    let delegations = backend.state.delegations();
    loop {
        let recalled = delegations.recalled(file);
        if recalled.is_empty() {
            return;
        }
        let stateids: Vec<_> = recalled.iter().map(|it| it.stateid()).collect();
        let broken_at = recalled
            .into_iter()
            .filter_map(|it| it.lease.load().as_ref()?.open_blocked_at())
            .min();
        let Some(break_time) = lease_break_time() else {
            return;
        };
        // After a local rename or chmod no program is waiting yet, but an open may follow at any
        // moment.
        let deadline = broken_at.unwrap_or_else(Instant::now) + break_time;
        let margin = MAX_MARGIN.min(break_time / 3);
        let returned = delegations.recalls_answered(file);
        let revoke_at = deadline - margin;
        if timeout_at(revoke_at.into(), returned).await.is_ok() {
            return;
        }
        if broken_at.is_none() {
            continue;
        }
        // If the client records cannot be written in time, the kernel lets the program in anyway.
        let latest = deadline - margin / 2;
        let handle = backend
            .state
            .file(file)
            .and_then(|it| it.handle.get().cloned());
        let path = handle.map_or("the file".into(), |it| {
            show_file(&backend.exports, &it, None)
        });
        for stateid in stateids {
            let users = show_users(&delegations.users(stateid));
            let durably = delegations.revoke_durably(stateid, clock::now());
            let revoked = timeout_at(latest.into(), durably).await;
            let revoked = revoked.unwrap_or_else(|_| delegations.revoke(stateid, clock::now()));
            if let Some(client) = revoked {
                limited!(
                    warn,
                    "revoked a delegation of {} for {users}: a local program waits for {path}",
                    show_client(&backend.state, client)
                );
            }
        }
        return;
    }
}

/// Returns `None` if the kernel waits for ever.
fn lease_break_time() -> Option<Duration> {
    let setting = fs::read_to_string(SETTING).ok();
    let seconds = setting.and_then(|text| text.trim().parse().ok());
    let seconds = seconds.unwrap_or(KERNEL_DEFAULT_SECONDS);
    (seconds > 0).then(|| Duration::from_secs(seconds as u64))
}
