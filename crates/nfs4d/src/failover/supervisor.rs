//! The supervisor's start, and its round of standing by and serving.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use nfs4_failover::election::Candidate;
use nfs4_failover::error::GroupError;
use nfs4_failover::etcd::Group;
use nfs4_failover::store::MemberDirectory;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::sleep;

use super::hooks::Hooks;
use super::proxy::{Proxy, Role};
use super::settings;
use super::term::{Ending, Term};
use crate::arguments::Serve;
use crate::config::exports::ExportsSource;
use crate::config::state_dir;
use crate::control::{self, Request};
use crate::endpoints::Instance;
use crate::endpoints::control_socket::ControlSocket;
use crate::endpoints::{http, systemd};
use crate::process::{log, threads};
use crate::serve::{self, NFS_PORT};

/// Lets the others try first, and keeps a lone member from running its hooks without pause.
const REST_AFTER_FAILED_START: Duration = Duration::from_secs(10);
const REST_AFTER_CRASH: Duration = Duration::from_secs(1);

pub fn supervise(arguments: &Serve) -> anyhow::Result<()> {
    log::start_writer()?;
    let source = match arguments.on_promote {
        Some(_) => ExportsSource::before_mounting(arguments)?,
        None => ExportsSource::of(arguments)?,
    };
    serve::check(arguments, &source)?;
    let (group, host) = (settings::group(&arguments.etcd)?, settings::host()?);
    let port = arguments.listen.map_or(NFS_PORT, |address| address.port());
    let state_dir = state_dir::resolve(arguments.state_dir.as_deref(), port)?;
    let directory = MemberDirectory::lock(&state_dir)?;

    let runtime = settings::runtime()?;
    let _context = runtime.enter();
    let proxy = Arc::new(Proxy::new(group, state_dir, source));
    let stop = handle_signals(&proxy)?;
    if let Some(address) = arguments.metrics {
        let listener = serve::listen_for_metrics(address)?;
        http::serve(listener, Arc::downgrade(&proxy), arguments.health_timeout)?;
    }
    let _socket =
        ControlSocket::open_or_warn(&proxy.state_dir, control::SOCKET, Arc::downgrade(&proxy));
    systemd::feed_watchdog(Arc::downgrade(&proxy))?;
    let supervisor = Supervisor {
        proxy: &proxy,
        hooks: Hooks::of(arguments),
        stop,
        host,
    };
    systemd::ready();
    runtime.block_on(supervisor.run(&directory))
}

/// Whether SIGTERM or SIGINT has come.
pub struct Stop(watch::Receiver<bool>);

impl Stop {
    pub async fn asked(&self) {
        let _ = self.0.clone().wait_for(|asked| *asked).await;
    }

    fn is_asked(&self) -> bool {
        *self.0.borrow()
    }
}

fn handle_signals(proxy: &Arc<Proxy>) -> anyhow::Result<Stop> {
    let mut hangup = signal(SignalKind::hangup())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let reload = |proxy: &Proxy| drop(proxy.answer(Request::Reload));
    let reloads = serve::start_reloader(Arc::downgrade(proxy), reload)?;
    let (ask, asked) = watch::channel(false);
    tokio::spawn(async move {
        let _task = threads::TASKS.fail_on_panic("signals");
        let name = loop {
            tokio::select! {
                _ = hangup.recv() => { let _ = reloads.try_send(()); }
                _ = interrupt.recv() => break "SIGINT",
                _ = terminate.recv() => break "SIGTERM",
            }
        };
        tracing::info!("leaving the group on {name}");
        systemd::stopping();
        ask.send_replace(true);
    });
    Ok(Stop(asked))
}

struct Supervisor<'a> {
    proxy: &'a Proxy,
    hooks: Hooks,
    stop: Stop,
    host: String,
}

impl Supervisor<'_> {
    async fn run(&self, directory: &MemberDirectory) -> anyhow::Result<()> {
        let group = &self.proxy.group;
        // An earlier supervisor may have died with the address and the storage in hand.
        self.hooks.demote().await;
        tokio::select! {
            checked = check_identity(directory, group) => checked?,
            () = self.stop.asked() => return Ok(()),
        }
        while !self.stop.is_asked() {
            let (error, rest) = match self.stand(directory).await? {
                Ending::Asked(outcome) if self.stop.is_asked() => return outcome,
                Ending::Asked(outcome) => {
                    outcome.unwrap_or_else(|error| tracing::warn!("{error:#}"));
                    continue;
                }
                Ending::FailedToStart(error) => (error, REST_AFTER_FAILED_START),
                Ending::Failed(error) => (error, REST_AFTER_CRASH),
            };
            self.rest(&error, rest).await;
        }
        Ok(())
    }

    async fn stand(&self, directory: &MemberDirectory) -> anyhow::Result<Ending> {
        let (proxy, group) = (self.proxy, &self.proxy.group);
        let mut candidate = Candidate::join(group, self.host.clone())?;
        let (ending, is_tidy) = tokio::select! {
            biased;
            never = candidate.report_progress() => match never {},
            outcome = self.take_turn(&candidate, directory) => outcome,
        };
        if !is_tidy {
            tracing::warn!("the next server will wait for this one, and be told to fence it");
            return Ok(ending);
        }
        // Otherwise this host would be fenced once etcd is back, though it has cleaned up.
        while let Err(error) = candidate.resign().await {
            if self.stop.is_asked() {
                tracing::warn!("cannot tell the group that this member has left: {error}");
                break;
            }
            group.record_outcome(Some(&error));
            proxy.set_role(Role::Standby);
            sleep(group.heartbeat()).await;
        }
        Ok(ending)
    }

    /// Also gives whether nothing is left to clean up.
    async fn take_turn(
        &self,
        candidate: &Candidate,
        directory: &MemberDirectory,
    ) -> (Ending, bool) {
        let (proxy, hooks, stop) = (self.proxy, &self.hooks, &self.stop);
        proxy.set_role(Role::Standby);
        tracing::info!("standing by in the group {}", proxy.group.name());
        let unfenced = tokio::select! {
            unfenced = candidate.elected() => unfenced,
            never = learn_identity(directory, &proxy.group) => match never {},
            () = stop.asked() => return (Ending::Asked(Ok(())), true),
        };
        // An etcd that has lost its keys has also forgotten who must be waited for and fenced.
        if let Err(error) = directory.check(&proxy.group).await {
            tracing::warn!("{error}");
            return (Ending::FailedToStart(error.into()), true);
        }
        Term {
            proxy,
            candidate,
            hooks,
            stop,
        }
        .run(&unfenced)
        .await
    }

    async fn rest(&self, error: &anyhow::Error, duration: Duration) {
        tracing::info!("leaving the election for {duration:?}");
        self.proxy.set_role(Role::BackingOff(format!("{error:#}")));
        let _ = tokio::time::timeout(duration, self.stop.asked()).await;
    }
}

/// Waits for etcd, which may start later than this machine.
async fn check_identity(directory: &MemberDirectory, group: &Group) -> Result<(), GroupError> {
    loop {
        match directory.check(group).await {
            Err(error @ GroupError::Unreachable(_)) => group.record_outcome(Some(&error)),
            outcome => return outcome.map(drop),
        }
        sleep(group.heartbeat()).await;
    }
}

/// A standby keeps a copy too, so that it never founds the group anew.
async fn learn_identity(directory: &MemberDirectory, group: &Group) -> Infallible {
    while !matches!(directory.check(group).await, Ok(true)) {
        sleep(group.heartbeat()).await;
    }
    std::future::pending().await
}
