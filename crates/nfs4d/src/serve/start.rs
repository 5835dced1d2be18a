//! From the arguments to a server that serves.

use std::net::TcpListener;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use nfs4_server::store::StateDirectory;
use nfs4_server::{Config, PermissionGroups, Server};

use super::banner::Banner;
use super::exports_watch::ExportsWatch;
use super::running::RunningServer;
use super::serving::{self, Serving};
use crate::arguments::Serve;
use crate::config::exports::ExportsSource;
use crate::config::listen::{self, Listeners};
use crate::config::passed_sockets::StoreChanges;
use crate::config::{configure, limits, state_dir};
use crate::control::{self, Request};
use crate::endpoints::control_socket::{ControlSocket, StartUpgrade, Upgrades};
use crate::endpoints::{http, start_reloader, systemd};
use crate::failover::{self, SupervisorLink};
use crate::process::{log, log_level, privileges, threads};
use crate::upgrade::handoff::{self, Handoff};
use crate::upgrade::invocation::Invocation;
use crate::upgrade::requests::Requests;

/// What has started this program.
#[derive(Clone, Copy)]
pub enum Origin<'a> {
    CommandLine,
    Upgrade(&'a Handoff),
    Supervisor(&'a SupervisorLink),
}

pub fn start(arguments: &Serve, origin: Origin<'_>) -> anyhow::Result<Serving> {
    if let Origin::Upgrade(handoff) = origin {
        handoff.invocation().resume()?;
    }
    let limits = limits(arguments)?;
    let source = ExportsSource::of(arguments)?;
    let watched = arguments
        .exports
        .as_deref()
        .filter(|_| arguments.watch_exports);
    let watch = watched.map(ExportsWatch::new).transpose()?;
    let (exports, _) = source.read()?;
    let (listeners, store_changes) = origin.listeners(arguments)?;
    let addresses = listen::addresses_of(&listeners.nfs)?;
    let state_dir = state_dir::for_server(arguments.state_dir.as_deref(), &addresses)?;
    let banner = (!matches!(origin, Origin::Upgrade(_)))
        .then(|| Banner::new(arguments, source.path(), &exports, &addresses));
    let mut config = configure(Config::new(exports, &state_dir), arguments)?;
    config.limits = limits;
    config.metrics |= listeners.metrics.is_some();
    config.background = threads::TASKS.clone();
    if let Origin::Supervisor(link) = origin {
        link.configure(&mut config, failover::group(&arguments.etcd)?);
    }

    nfs4_server::prepare_process();
    config.permission_groups = origin.permission_groups()?;
    privileges::drop_unneeded().context("cannot give up privileges")?;
    let requests = origin.lock(arguments, &state_dir)?.map(Arc::new);
    if let Some(requests) = &requests {
        pass_on(requests, &listeners, config.permission_groups.as_ref())?;
        config.external_store = Some(requests.store()?);
    }
    let signals = serving::block_signals()?;
    // Leave the working directory, so that it can be unmounted.
    std::env::set_current_dir("/")?;
    log::start_writer()?;
    systemd::update_store(store_changes);

    // What can fail comes before the server starts, which uses up the record of a planned stop.
    let running = Arc::new(RunningServer::new(source));
    let instance = || Arc::downgrade(&running);
    if let Some(listener) = &listeners.metrics {
        http::serve(listener.try_clone()?, instance(), arguments.health_timeout)?;
    }
    let reloads = start_reloader(instance(), |it| drop(it.reload()))?;
    if let Some(watch) = watch {
        watch.start(instance())?;
    }
    systemd::feed_watchdog(instance())?;
    let (socket_name, inherited) = match origin {
        Origin::CommandLine => (control::SOCKET, None),
        Origin::Upgrade(handoff) => (control::SOCKET, handoff.get(handoff::CONTROL_SOCKET)?),
        Origin::Supervisor(_) => (control::SUPERVISED_SOCKET, None),
    };
    let start = requests.clone().map(|it| start_upgrade(it, &running));
    let upgrades = Upgrades { start, inherited };
    if let Origin::Supervisor(link) = origin {
        link.arm_fence()?;
    }

    let server = Server::start_on(listeners.nfs, config)?;
    running.set_admin(server.admin().with_health_timeout(arguments.health_timeout));
    listeners.metrics.iter().for_each(http::announce);
    let socket = ControlSocket::open_or_warn(&state_dir, socket_name, instance(), upgrades);
    if let Some((requests, socket)) = requests.as_ref().zip(socket.as_ref()) {
        // Without it, the next program makes a new socket.
        let _ = requests.pass_on(handoff::CONTROL_SOCKET, socket.listener());
    }
    if let Some(banner) = banner {
        banner.print();
    }
    systemd::ready();
    if let Origin::Supervisor(link) = origin {
        adopt_log_level(&state_dir);
        link.report_ready()?;
    }
    Ok(Serving {
        server,
        running,
        socket,
        signals,
        reloads,
        requests,
    })
}

impl Origin<'_> {
    fn listeners(self, arguments: &Serve) -> anyhow::Result<(Listeners, StoreChanges)> {
        match self {
            Self::CommandLine => listen::for_server(arguments, arguments.metrics),
            Self::Supervisor(_) => listen::for_server(arguments, None),
            Self::Upgrade(handoff) => {
                let mut nfs: Vec<TcpListener> = vec![handoff.require(handoff::NFS_PORT)?];
                let further = handoff.all(handoff::FURTHER_NFS_PORT)?;
                nfs.extend(further.into_iter().map(TcpListener::from));
                let metrics = handoff.get(handoff::METRICS_PORT)?;
                Ok((Listeners { nfs, metrics }, StoreChanges::default()))
            }
        }
    }

    /// The privilege to make them is gone by the time of an upgrade.
    fn permission_groups(self) -> anyhow::Result<Option<PermissionGroups>> {
        Ok(match self {
            Self::Upgrade(it) => PermissionGroups::inherit(it.all(handoff::PERMISSION_GROUP)?),
            _ => PermissionGroups::new().ok(),
        })
    }

    /// Locks the state directory, and makes what holds the lock. A supervisor has locked it already,
    /// and allows no upgrade.
    fn lock(self, arguments: &Serve, path: &Path) -> anyhow::Result<Option<Requests>> {
        let (invocation, directory) = match self {
            Self::Supervisor(_) => return Ok(None),
            Self::CommandLine => (
                Invocation::of_this_process(arguments)?,
                StateDirectory::open(path)?,
            ),
            Self::Upgrade(it) => (
                it.invocation().clone(),
                StateDirectory::from_locked(path, it.require(handoff::STATE_DIR_LOCK)?)?,
            ),
        };
        Ok(Some(Requests::new(
            invocation,
            directory,
            arguments.health_timeout,
        )?))
    }
}

/// The supervisor's level may have been changed since it started.
fn adopt_log_level(state_dir: &Path) {
    if let Ok(level) = control::client::ask_supervisor(state_dir, &Request::LogLevel(None)) {
        log_level::set(level);
    }
}

fn pass_on(
    requests: &Requests,
    listeners: &Listeners,
    groups: Option<&PermissionGroups>,
) -> std::io::Result<()> {
    requests.pass_on(handoff::NFS_PORT, &listeners.nfs[0])?;
    for listener in &listeners.nfs[1..] {
        requests.pass_on(handoff::FURTHER_NFS_PORT, listener)?;
    }
    if let Some(listener) = &listeners.metrics {
        requests.pass_on(handoff::METRICS_PORT, listener)?;
    }
    let mut groups = groups.iter().flat_map(|it| it.descriptors());
    groups.try_for_each(|group| requests.pass_on(handoff::PERMISSION_GROUP, group))
}

fn start_upgrade(requests: Arc<Requests>, running: &Arc<RunningServer>) -> StartUpgrade {
    let running = Arc::downgrade(running);
    Box::new(move |caller| {
        let running = running.upgrade().context("the server is stopping")?;
        // The new program would not know that the file had been there.
        let has_exports = running.source().require_file();
        has_exports
            .map_err(|error| anyhow!("cannot upgrade: {error}; the old program serves on"))?;
        requests.start(caller, running.admin())
    })
}
