//! Waiting for a signal or an upgrade, and stopping the server for either.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

use nfs4_server::Server;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::{PollFd, PollFlags, poll};

use super::running::RunningServer;
use crate::endpoints::control_socket::ControlSocket;
use crate::endpoints::{self, systemd};
use crate::process::threads;
use crate::upgrade::requests::{Requests, Upgrade};

const SOCKET_REMOVAL_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Serving {
    pub server: Server,
    pub running: Arc<RunningServer>,
    pub socket: Option<ControlSocket>,
    pub signals: SignalFd,
    pub reloads: SyncSender<()>,
    pub requests: Option<Arc<Requests>>,
}

/// Call it before any thread starts. The signals stay blocked through an upgrade, so one that arrives
/// meanwhile is left for the next program.
pub fn block_signals() -> nix::Result<SignalFd> {
    let signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP]);
    // A write past RLIMIT_FSIZE must fail with EFBIG, not end the server.
    (signals | Signal::SIGXFSZ).thread_block()?;
    SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)
}

impl Serving {
    pub fn run(self) -> anyhow::Result<()> {
        loop {
            let signal = self.signals.read_signal()?;
            match signal.and_then(|it| Signal::try_from(it.ssi_signo as i32).ok()) {
                Some(Signal::SIGHUP) => {
                    // The reload does this too, and reports a failure, but may be behind a stuck one.
                    self.running.admin().start_reopening_audit_log();
                    // If a reload is queued already, it has not read the file yet.
                    let _ = self.reloads.try_send(());
                }
                Some(signal) => return self.stop(signal),
                None => match self.requests.as_ref().and_then(|it| it.take()) {
                    Some(upgrade) => return Err(self.upgrade(upgrade)),
                    None => self.wait(),
                },
            }
        }
    }

    fn wait(&self) {
        let upgrades = self.requests.as_deref().map(Requests::on_checked);
        let sources = upgrades.into_iter().chain([self.signals.as_fd()]);
        let sources = sources.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN));
        // `poll` refuses more descriptors than the limit allows.
        if poll(&mut Vec::from_iter(sources), None).is_err() {
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    fn stop(self, signal: Signal) -> anyhow::Result<()> {
        tracing::info!("stopping on {signal}");
        systemd::stopping();
        drop(self.running);
        // Use a thread, because the directory may be on a disk that hangs.
        let (socket, (removing, removed)) = (self.socket, mpsc::channel::<()>());
        let _ = threads::start("control", move || drop((socket, removing)));
        let _ = removed.recv_timeout(SOCKET_REMOVAL_TIMEOUT);
        self.requests.iter().for_each(|it| it.close_descriptors());
        // The state directory stays locked until the process has ended.
        std::mem::forget(self.requests);
        Ok(self.server.shut_down(|| ())?)
    }

    /// Returns only if no program could be executed.
    fn upgrade(self, Upgrade { handoff, program }: Upgrade) -> anyhow::Error {
        let path = handoff.invocation().program().display();
        tracing::info!("stopping for an upgrade to {path}");
        systemd::reloading();
        // Clients send what was not flushed again, so it is no reason to end their service.
        if let Err(error) = self.server.shut_down(endpoints::stop_accepting) {
            tracing::error!("{error}");
        }
        handoff.pass_to(&program.file)
    }
}
