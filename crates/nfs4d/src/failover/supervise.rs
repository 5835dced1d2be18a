//! `nfs4d serve --etcd`: starts the supervisor, with its control socket, HTTP port and signals.

use std::sync::Arc;

use nfs4_failover::{Hooks, MemberDirectory, StopSignal, Supervisor, SupervisorHandle};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use super::proxy::Proxy;
use super::settings;
use crate::arguments::Serve;
use crate::config::addresses::Addresses;
use crate::config::exports::ExportsSource;
use crate::config::{self, listen, state_dir};
use crate::control::{self, Request};
use crate::endpoints::control_socket::{ControlSocket, Upgrades};
use crate::endpoints::{Instance, http, start_reloader, systemd};
use crate::process::{log, threads};

pub fn supervise(arguments: &Serve) -> anyhow::Result<()> {
    log::start_writer()?;
    let source = match arguments.on_promote {
        Some(_) => ExportsSource::before_mounting(arguments)?,
        None => ExportsSource::of(arguments)?,
    };
    config::check(arguments, &source)?;
    let (group, host) = (settings::group(&arguments.etcd)?, settings::host()?);
    let addresses = Addresses::of(arguments)?.to_bind();
    let state_dir = state_dir::for_server(arguments.state_dir.as_deref(), &addresses)?;
    let directory = MemberDirectory::lock(&state_dir)?;

    let runtime = nfs4_failover::runtime()?;
    let _context = runtime.enter();
    let handle = Arc::new(SupervisorHandle::new(group, runtime.handle().clone()));
    let tls = config::security::tls_files(arguments)?;
    let proxy = Arc::new(Proxy::new(
        Arc::clone(&handle),
        state_dir.clone(),
        source,
        tls,
    ));
    let stop = handle_signals(&proxy)?;
    let (metrics, store_changes) = listen::for_supervisor(arguments)?;
    systemd::update_store(store_changes);
    if let Some(listener) = metrics {
        http::announce(&listener);
        http::serve(listener, Arc::downgrade(&proxy), arguments.health_timeout)?;
    }
    let (instance, upgrades) = (Arc::downgrade(&proxy), Upgrades::default());
    let _socket = ControlSocket::open_or_warn(&state_dir, control::SOCKET, instance, upgrades);
    systemd::feed_watchdog(Arc::downgrade(&proxy))?;
    let (on_promote, on_demote) = (arguments.on_promote.clone(), arguments.on_demote.clone());
    let hooks = Hooks::new(on_promote, on_demote, arguments.hook_timeout);
    let supervisor = Supervisor::new(&handle, &directory, hooks, stop, host);
    systemd::ready();
    runtime.block_on(supervisor.run())
}

fn handle_signals(proxy: &Arc<Proxy>) -> anyhow::Result<StopSignal> {
    let mut hangup = signal(SignalKind::hangup())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let reload = |proxy: &Proxy| drop(proxy.answer(Request::Reload));
    let reloads = start_reloader(Arc::downgrade(proxy), reload)?;
    let (stop, stopped) = watch::channel(false);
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
        stop.send_replace(true);
    });
    Ok(StopSignal(stopped))
}
