//! `nfs4d serve`: starts the server, waits for a signal, and shuts it down.

mod banner;
mod running;

use std::process::ExitCode;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::Context;
use nfs4_server::{Config, PermissionGroups, Server};
use nix::sys::signal::{SigSet, Signal};

use crate::arguments::{LogFormat, Serve};
use crate::config::exports::ExportsSource;
use crate::config::{configure, limits, listen, security, state_dir};
use crate::endpoints::control_socket::ControlSocket;
use crate::endpoints::{http, start_reloader, systemd};
use crate::failover::{self, SupervisorLink};
use crate::process::{log, privileges, threads};
use crate::{control, output};
use running::RunningServer;

const SOCKET_REMOVAL_TIMEOUT: Duration = Duration::from_secs(1);

pub fn run(arguments: &Serve) -> ExitCode {
    log::start(arguments.log_format, arguments.log_level);
    let _task = threads::TASKS.fail_on_panic("main");
    let outcome = serve_or_supervise(arguments);
    match (&outcome, arguments.log_format) {
        (Ok(()), _) => {}
        // A JSON log must hold nothing but JSON.
        (Err(error), LogFormat::Json) => tracing::error!("{error:#}"),
        (Err(error), LogFormat::Text) => log::write_last_line(&output::error_line(error)),
    }
    log::flush();
    outcome.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn serve_or_supervise(arguments: &Serve) -> anyhow::Result<()> {
    security::reexec_with_keytab(arguments)?;
    match SupervisorLink::from_environment()? {
        None if arguments.etcd.group.is_some() => failover::supervise(arguments),
        supervisor => serve(arguments, supervisor),
    }
}

fn serve(arguments: &Serve, supervisor: Option<SupervisorLink>) -> anyhow::Result<()> {
    let limits = limits(arguments)?;
    let source = ExportsSource::of(arguments)?;
    let (exports, _) = source.read()?;
    let mount_path = banner::mount_path(&exports);
    let listener = listen::for_nfs(arguments)?;
    // A supervisor answers on that port, also while there is no server.
    let metrics_address = arguments.metrics.filter(|_| supervisor.is_none());
    let metrics_listener = metrics_address.map(listen::for_metrics).transpose()?;
    let port = listener.local_addr()?.port();
    let state_dir = state_dir::resolve(arguments.state_dir.as_deref(), port)?;
    let mut config = configure(Config::new(exports, &state_dir), arguments)?;
    config.limits = limits;
    config.background = threads::TASKS.clone();
    if let Some(supervisor) = &supervisor {
        supervisor.configure(&mut config, failover::group(&arguments.etcd)?);
    }

    nfs4_server::prepare_process();
    config.permission_groups = PermissionGroups::new().ok();
    privileges::drop_unneeded().context("cannot give up privileges")?;
    // Blocked before any thread starts, so that only `wait` below receives them.
    let signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP]);
    // A write past RLIMIT_FSIZE must fail with EFBIG, not end the server.
    (signals | Signal::SIGXFSZ).thread_block()?;
    // Leave the working directory, so that it can be unmounted.
    std::env::set_current_dir("/")?;
    log::start_writer()?;

    supervisor.iter().try_for_each(SupervisorLink::arm_fence)?;
    let server = Server::start(listener, config)?;
    let source_path = source.path().to_owned();
    let running = Arc::new(RunningServer::new(server.admin(), source));
    let socket_name = match supervisor {
        Some(_) => control::SUPERVISED_SOCKET,
        None => control::SOCKET,
    };
    let socket = ControlSocket::open_or_warn(&state_dir, socket_name, Arc::downgrade(&running));
    if let Some(listener) = metrics_listener {
        http::serve(listener, Arc::downgrade(&running), arguments.health_timeout)?;
    }
    let reloads = start_reloader(Arc::downgrade(&running), |it| drop(it.reload()))?;
    systemd::feed_watchdog(Arc::downgrade(&running))?;
    banner::print(&source_path, &mount_path, server.address());
    systemd::ready();
    supervisor
        .iter()
        .try_for_each(SupervisorLink::report_ready)?;

    let signal = loop {
        match signals.wait()? {
            // If a reload is queued already, it has not read the file yet.
            Signal::SIGHUP => _ = reloads.try_send(()),
            signal => break signal,
        }
    };
    tracing::info!("stopping on {signal}");
    systemd::stopping();
    drop(running);
    // Unlink the socket while the state directory is still locked, so that it cannot be the next
    // server's. Use a thread, because the directory may be on a disk that hangs.
    let admin = server.admin();
    let (removing, removed) = mpsc::channel::<()>();
    let _ = threads::start("control", move || drop((socket, admin, removing)));
    let _ = removed.recv_timeout(SOCKET_REMOVAL_TIMEOUT);
    Ok(server.shut_down()?)
}
