//! The ways to reach a running process: the control socket, the HTTP port, SIGHUP and systemd.
//!
//! Each has its own thread, and passes requests to an [`Instance`]. It holds that weakly between
//! requests, so the threads need not be stopped.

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
pub use acceptor::stop_accepting;

/// A running server, or the proxy of a failover supervisor.
pub trait Instance: Send + Sync + 'static {
    /// Returns a line made by [`control::success`](crate::control::success).
    fn answer(&self, request: Request) -> anyhow::Result<String>;

    fn metrics(&self) -> anyhow::Result<String>;

    fn health(&self, timeout: Duration) -> Health;

    fn responds_within(&self, timeout: Duration) -> bool;
}

/// Reloads on a thread, because SIGTERM must not wait for a disk or the name service.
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
