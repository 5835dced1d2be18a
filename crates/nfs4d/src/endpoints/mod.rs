//! What the control socket, the HTTP port and the watchdog ask: a server, or its supervisor.
//!
//! They hold it weakly between requests, so that they need no stopping.

mod acceptor;
pub mod control_socket;
pub mod http;
pub mod systemd;

use std::io;
use std::sync::Weak;
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

use crate::control::Request;
use crate::control::reports::Health;
use crate::process::threads;

pub trait Instance: Send + Sync + 'static {
    /// Gives a line from [`control::success`](crate::control::success).
    fn answer(&self, request: Request) -> anyhow::Result<String>;

    fn metrics(&self) -> anyhow::Result<String>;

    fn health(&self, timeout: Duration) -> Health;

    fn responds_within(&self, timeout: Duration) -> bool;
}

/// A reload may wait for a disk or the name service, and SIGTERM must not wait for it.
pub fn start_reloader<T: Instance>(
    instance: Weak<T>,
    reload: fn(&T),
) -> io::Result<SyncSender<()>> {
    let (reloads, requested) = mpsc::sync_channel(1);
    threads::start_task("reload", move |task| {
        for instance in requested.iter().map_while(|()| instance.upgrade()) {
            task.restartable_step(|| reload(&instance));
        }
    })?;
    Ok(reloads)
}
