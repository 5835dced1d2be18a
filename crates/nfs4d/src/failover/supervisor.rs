//! The supervisor's start, and its round of standing by and serving.

use std::sync::Arc;
use std::time::Duration;

use nfs4_server::StoreError;
use nfs4_server::group::{Candidate, Group, GroupError, MemberDirectory};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::sleep;

use super::connect;
use super::front::{Front, Role};
use super::hooks::Hooks;
use super::term::{Ending, Term};
use crate::arguments::Serve;
use crate::control::{self, Request, Socket};
use crate::instance::Instance;
use crate::serve::{self, NFS_PORT};
use crate::table::Source;
use crate::{http, state_dir, systemd};

/// Lets the others try first, and keeps a lone member from running its hooks without pause.
const REST_AFTER_FAILED_START: Duration = Duration::from_secs(10);
const REST_AFTER_CRASH: Duration = Duration::from_secs(1);

pub fn supervise(arguments: &Serve) -> anyhow::Result<()> {
    let source = match arguments.on_promote {
        Some(_) => Source::before_mounting(arguments)?,
        None => Source::of(arguments)?,
    };
    serve::check(arguments, &source)?;
    let (group, host) = (connect::group(&arguments.etcd)?, connect::host()?);
    let port = arguments.listen.map_or(NFS_PORT, |address| address.port());
    let state_dir = state_dir::chosen(arguments.state_dir.as_deref(), port)?;
    let directory = MemberDirectory::lock(&state_dir)?;

    let runtime = connect::runtime()?;
    let _context = runtime.enter();
    let front = Arc::new(Front::new(group, state_dir, source));
    let stop = handle_signals(&front)?;
    if let Some(address) = arguments.metrics {
        let listener = serve::listen_for_metrics(address)?;
        http::serve(listener, Arc::downgrade(&front), arguments.health_timeout)?;
    }
    let _socket = Socket::open_or_warn(&front.state_dir, control::SOCKET, Arc::downgrade(&front));
    systemd::feed_watchdog(Arc::downgrade(&front))?;
    let supervisor = Supervisor {
        front: &front,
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

fn handle_signals(front: &Arc<Front>) -> anyhow::Result<Stop> {
    let mut hangup = signal(SignalKind::hangup())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let reload = |front: &Front| drop(front.answer(Request::Reload));
    let reloads = serve::start_reloader(Arc::downgrade(front), reload)?;
    let (ask, asked) = watch::channel(false);
    tokio::spawn(async move {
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
    front: &'a Front,
    hooks: Hooks,
    stop: Stop,
    host: String,
}

impl Supervisor<'_> {
    async fn run(&self, directory: &MemberDirectory) -> anyhow::Result<()> {
        let group = &self.front.group;
        // An earlier supervisor may have died with the address and the storage in hand.
        self.hooks.demote().await;
        tokio::select! {
            checked = check_identity(directory, group) => checked?,
            () = self.stop.asked() => return Ok(()),
        }
        while !self.stop.is_asked() {
            let (error, rest) = match self.stand().await? {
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

    async fn stand(&self) -> anyhow::Result<Ending> {
        let (front, group) = (self.front, &self.front.group);
        let candidate = Candidate::stand(group, self.host.clone())?;
        front.assume(Role::Standby);
        tracing::info!("standing by in the group {}", group.name());
        let (ending, is_tidy) = tokio::select! {
            unfenced = candidate.elected() => {
                let term = Term { front, candidate: &candidate, hooks: &self.hooks, stop: &self.stop };
                term.run(&unfenced).await
            }
            () = self.stop.asked() => (Ending::Asked(Ok(())), true),
        };
        if !is_tidy {
            tracing::warn!("the next server will wait for this one, and be told to fence it");
        } else if let Err(error) = candidate.resign().await {
            tracing::warn!("cannot tell the group that this member has left: {error}");
        }
        Ok(ending)
    }

    async fn rest(&self, error: &anyhow::Error, duration: Duration) {
        tracing::info!("leaving the election for {duration:?}");
        self.front.assume(Role::Resting(format!("{error:#}")));
        let _ = tokio::time::timeout(duration, self.stop.asked()).await;
    }
}

/// Waits for etcd, which may start later than this machine.
async fn check_identity(directory: &MemberDirectory, group: &Group) -> Result<(), StoreError> {
    loop {
        match directory.check(group).await {
            Err(StoreError::Group(error @ GroupError::Unreachable(_))) => group.note(Some(&error)),
            outcome => return outcome,
        }
        sleep(group.heartbeat()).await;
    }
}
