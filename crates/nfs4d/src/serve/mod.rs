//! `nfs4d serve`.

mod banner;
pub mod running;

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::process::ExitCode;
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use nfs4_export::Watermarks;
use nfs4_server::{Config, Server, ServerLimits};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};

use crate::arguments;
use crate::arguments::LogFormat;
use crate::config::exports::ExportsSource;
use crate::config::{security, state_dir};
use crate::control;
use crate::endpoints::Instance;
use crate::endpoints::control_socket::ControlSocket;
use crate::endpoints::{http, systemd};
use crate::failover::{self, SupervisorLink};
use crate::process::{log, privileges, threads};
use running::RunningServer;

pub const NFS_PORT: u16 = 2049;

const SOCKET_REMOVAL_TIMEOUT: Duration = Duration::from_secs(1);

pub fn run(arguments: &arguments::Serve) -> ExitCode {
    log::start(arguments.log_format, arguments.log_level);
    let _task = threads::TASKS.fail_on_panic("main");
    let outcome = serve_or_supervise(arguments);
    match (&outcome, arguments.log_format) {
        (Ok(()), _) => {}
        // Whoever reads the log expects nothing but JSON in it.
        (Err(error), LogFormat::Json) => tracing::error!("{error:#}"),
        (Err(error), LogFormat::Text) => log::write_last_line(&crate::error_line(error)),
    }
    log::flush();
    outcome.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn serve_or_supervise(arguments: &arguments::Serve) -> anyhow::Result<()> {
    security::reexec_with_keytab(arguments)?;
    match SupervisorLink::from_environment()? {
        None if arguments.etcd.group.is_some() => failover::supervise(arguments),
        supervisor => serve(arguments, supervisor),
    }
}

/// Finds what it can of the mistakes that would keep a server from starting later.
pub fn check(arguments: &arguments::Serve, source: &ExportsSource) -> anyhow::Result<()> {
    let (exports, _) = source.read()?;
    limits(arguments)?;
    Ok(configure(Config::new(exports, ""), arguments)?.check_security()?)
}

fn serve(arguments: &arguments::Serve, supervisor: Option<SupervisorLink>) -> anyhow::Result<()> {
    let limits = limits(arguments)?;
    let source = ExportsSource::of(arguments)?;
    let (exports, _) = source.read()?;
    let mount_path = banner::mount_path(&exports);
    let listener = listen(arguments)?;
    // A supervisor answers on that port, also while there is no server.
    let metrics_address = arguments.metrics.filter(|_| supervisor.is_none());
    let metrics_listener = metrics_address.map(listen_for_metrics).transpose()?;
    let port = listener.local_addr()?.port();
    let state_dir = state_dir::resolve(arguments.state_dir.as_deref(), port)?;
    let mut config = configure(Config::new(exports, &state_dir), arguments)?;
    config.limits = limits;
    config.background = threads::TASKS.clone();
    if let Some(supervisor) = &supervisor {
        supervisor.configure(&mut config, failover::group(&arguments.etcd)?);
    }

    nfs4_server::prepare_process();
    privileges::drop_unneeded().context("cannot give up privileges")?;
    // Blocked before any thread starts, so that only `wait` below receives them.
    let signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP]);
    // A write past RLIMIT_FSIZE must fail with EFBIG, not end the server.
    (signals | Signal::SIGXFSZ).thread_block()?;
    // The directory that it was started in must be free to unmount.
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
            // If one is queued already, it has yet to read the file.
            Signal::SIGHUP => _ = reloads.try_send(()),
            signal => break signal,
        }
    };
    tracing::info!("stopping on {signal}");
    systemd::stopping();
    drop(running);
    // The socket goes while the directory is still locked, so it cannot be the next server's. On a
    // thread, because the directory may lie on a disk that hangs.
    let admin = server.admin();
    let (removing, removed) = mpsc::channel::<()>();
    let _ = threads::start("control", move || drop((socket, admin, removing)));
    let _ = removed.recv_timeout(SOCKET_REMOVAL_TIMEOUT);
    Ok(server.shut_down()?)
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

fn configure(mut config: Config, arguments: &arguments::Serve) -> anyhow::Result<Config> {
    ensure!(
        !(arguments.delegated_timestamps && arguments.no_delegations),
        "--delegated-timestamps cannot be used with --no-delegations"
    );
    config.lease = Duration::from_secs(arguments.lease.into());
    config.delegations = !arguments.no_delegations;
    config.watermarks = watermarks(arguments)?;
    config.delegated_timestamps = arguments.delegated_timestamps;
    config.local_locks = !arguments.no_local_locks;
    config.manage_gids = arguments.manage_gids;
    config.tls = security::tls_files(arguments)?;
    config.domain = arguments
        .domain
        .clone()
        .unwrap_or_else(security::default_domain);
    config.metrics = arguments.metrics.is_some();
    Ok(config)
}

fn limits(arguments: &arguments::Serve) -> anyhow::Result<ServerLimits> {
    // The defaults follow from this.
    let (_, hard_limit) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard_limit, hard_limit)?;
    let mut limits = ServerLimits::default();
    for setting in &arguments.limit {
        limits.set(setting).context("--limit")?;
    }
    Ok(limits)
}

fn watermarks(arguments: &arguments::Serve) -> anyhow::Result<Watermarks> {
    let bytes = |mebibytes| u64::from(mebibytes) << 20;
    let high = bytes(arguments.dirty_high);
    let low = arguments.dirty_low.map_or(high / 4 * 3, bytes);
    ensure!(
        low < high,
        "--dirty-low must be less than --dirty-high, which is {}",
        arguments.dirty_high
    );
    Ok(Watermarks { high, low })
}

fn listen(arguments: &arguments::Serve) -> anyhow::Result<TcpListener> {
    let mut address =
        arguments
            .listen
            .unwrap_or(match (&arguments.allow[..], &arguments.exports) {
                ([], None) => SocketAddr::from((Ipv4Addr::LOCALHOST, NFS_PORT)),
                _ => SocketAddr::from((Ipv6Addr::UNSPECIFIED, NFS_PORT)),
            });
    let mut listener = nfs4_server::listen(address);
    let lacks_ipv6 = |error: &io::Error| error.raw_os_error() == Some(nix::libc::EAFNOSUPPORT);
    if arguments.listen.is_none() && listener.as_ref().is_err_and(lacks_ipv6) {
        address.set_ip(Ipv4Addr::UNSPECIFIED.into());
        listener = nfs4_server::listen(address);
    }
    listener.map_err(|error| cannot_listen(address, &error, "--listen"))
}

pub fn listen_for_metrics(address: SocketAddr) -> anyhow::Result<TcpListener> {
    nfs4_server::listen(address).map_err(|error| cannot_listen(address, &error, "--metrics"))
}

fn cannot_listen(address: SocketAddr, error: &io::Error, flag: &str) -> anyhow::Error {
    let cause = match error.kind() {
        ErrorKind::AddrInUse => "the port is in use".into(),
        ErrorKind::AddrNotAvailable => "this machine has no such address".into(),
        _ => error.to_string(),
    };
    anyhow!("cannot listen on {address}: {cause}; choose another with {flag}")
}
