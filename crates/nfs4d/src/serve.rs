//! `nfs4d serve`.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use nfs4_export::Watermarks;

use nfs4_server::{Config, Server};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};

use crate::table::Source;
use crate::{arguments, banner, state_dir};

pub const NFS_PORT: u16 = 2049;

pub fn run(arguments: arguments::Serve) -> anyhow::Result<()> {
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_target(false)
        .log_internal_errors(false)
        .init();

    let source = Source::of(&arguments)?;
    let exports = source.read()?;
    let mount_path = banner::mount_path(&exports);
    let watermarks = watermarks(&arguments)?;
    let listener = listen(&arguments)?;
    let state_dir = match arguments.state_dir {
        Some(state_dir) => state_dir,
        None => state_dir::default_for(listener.local_addr()?.port())?,
    };
    let mut config = Config::new(exports, std::path::absolute(state_dir)?);
    config.lease = Duration::from_secs(arguments.lease.into());
    config.delegations = !arguments.no_delegations;
    config.watermarks = watermarks;
    config.delegated_timestamps = arguments.delegated_timestamps;
    config.local_locks = !arguments.no_local_locks;
    config.manage_gids = arguments.manage_gids;

    let (_, most_descriptors) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_descriptors, most_descriptors)?;
    // Blocked before any thread starts, so that only `wait` below receives them.
    let signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP]);
    // A write past RLIMIT_FSIZE must fail with EFBIG, not end the server.
    (signals | Signal::SIGXFSZ).thread_block()?;
    // The directory that it was started in must be free to unmount.
    std::env::set_current_dir("/")?;

    let server = Server::start(listener, config)?;
    banner::print(source.path(), &mount_path, server.address());
    let signal = loop {
        match signals.wait()? {
            Signal::SIGHUP => reload(&source, &server),
            signal => break signal,
        }
    };
    tracing::info!("stopping on {signal}");
    server.stop();
    Ok(())
}

fn reload(source: &Source, server: &Server) {
    match source.read() {
        Ok(exports) => {
            server.reload(&exports);
            tracing::info!("reloaded {}", source.path().display());
        }
        Err(error) => tracing::warn!("{error:#}; the old exports stay in force"),
    }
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
    listener.map_err(|error| {
        let cause = match error.kind() {
            ErrorKind::AddrInUse => "the port is in use".into(),
            ErrorKind::AddrNotAvailable => "this machine has no such address".into(),
            _ => error.to_string(),
        };
        anyhow!("cannot listen on {address}: {cause}; choose another with --listen")
    })
}
