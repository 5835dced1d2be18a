//! Opening the NFS port and the HTTP port, unless systemd passes them.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};

use anyhow::{anyhow, ensure};

use super::NFS_PORT;
use super::passed_sockets::{PassedSockets, Port, StoreChanges, stored_name};
use crate::arguments::Serve;

pub struct Listeners {
    pub nfs: TcpListener,
    pub metrics: Option<TcpListener>,
}

/// A supervised server gives no `metrics`: its supervisor answers there, also while it does not run.
pub fn for_server(
    arguments: &Serve,
    metrics: Option<SocketAddr>,
) -> anyhow::Result<(Listeners, StoreChanges)> {
    let default = match (&arguments.allow[..], &arguments.exports) {
        ([], None) => SocketAddr::from((Ipv4Addr::LOCALHOST, NFS_PORT)),
        _ => SocketAddr::from((Ipv6Addr::UNSPECIFIED, NFS_PORT)),
    };
    let address = arguments.listen.unwrap_or(default);
    let mut passed = PassedSockets::take()?;
    let nfs = match take_activated(&mut passed, Port::Nfs, arguments.listen)? {
        None => passed.take_stored(&stored_name(Port::Nfs, address)),
        activated => activated,
    };
    // This frees the ports that are no longer wanted, so it comes before any is bound.
    let (metrics, mut changes) = for_metrics(passed, metrics)?;
    let nfs = match nfs {
        Some(nfs) => nfs,
        None => bind(Port::Nfs, address, arguments.listen.is_none(), &mut changes)?,
    };
    Ok((Listeners { nfs, metrics }, changes))
}

pub fn for_supervisor(arguments: &Serve) -> anyhow::Result<(Option<TcpListener>, StoreChanges)> {
    let mut passed = PassedSockets::take()?;
    ensure!(
        passed.take_activated(Port::Nfs).is_none(),
        "a member of a failover group cannot take its NFS port from a socket unit, because only the leader may listen; disable that unit"
    );
    for_metrics(passed, arguments.metrics)
}

fn for_metrics(
    mut passed: PassedSockets,
    address: Option<SocketAddr>,
) -> anyhow::Result<(Option<TcpListener>, StoreChanges)> {
    let listener = take_activated(&mut passed, Port::Metrics, address)?
        .or_else(|| passed.take_stored(&stored_name(Port::Metrics, address?)));
    let mut changes = StoreChanges {
        removed: passed.close_the_rest(),
        added: Vec::new(),
    };
    let listener = match (listener, address) {
        (None, Some(address)) => Some(bind(Port::Metrics, address, false, &mut changes)?),
        (listener, _) => listener,
    };
    Ok((listener, changes))
}

fn take_activated(
    passed: &mut PassedSockets,
    port: Port,
    given: Option<SocketAddr>,
) -> anyhow::Result<Option<TcpListener>> {
    let listener = passed.take_activated(port);
    if let Some((listener, given)) = listener.as_ref().zip(given) {
        let (actual, flag) = (listener.local_addr()?, flag_of(port));
        ensure!(
            given.ip() == actual.ip() && [0, actual.port()].contains(&given.port()),
            "{flag} says {given}, but the socket unit listens on {actual}; change that unit, or leave out {flag}"
        );
    }
    Ok(listener)
}

/// The default address does without IPv6 where there is none.
fn bind(
    port: Port,
    mut address: SocketAddr,
    is_default: bool,
    changes: &mut StoreChanges,
) -> anyhow::Result<TcpListener> {
    let name = stored_name(port, address);
    let mut listener = nfs4_server::listen(address);
    let lacks_ipv6 = |error: &io::Error| error.raw_os_error() == Some(nix::libc::EAFNOSUPPORT);
    if is_default && listener.as_ref().is_err_and(lacks_ipv6) {
        address.set_ip(Ipv4Addr::UNSPECIFIED.into());
        listener = nfs4_server::listen(address);
    }
    let listener = listener.map_err(|error| cannot_listen(address, &error, flag_of(port)))?;
    changes.added.push((name, listener.try_clone()?.into()));
    Ok(listener)
}

fn flag_of(port: Port) -> &'static str {
    match port {
        Port::Nfs => "--listen",
        Port::Metrics => "--metrics",
    }
}

fn cannot_listen(address: SocketAddr, error: &io::Error, flag: &str) -> anyhow::Error {
    let cause = match error.kind() {
        ErrorKind::AddrInUse => "the port is in use".into(),
        ErrorKind::AddrNotAvailable => "this machine has no such address".into(),
        _ => error.to_string(),
    };
    anyhow!("cannot listen on {address}: {cause}; choose another with {flag}")
}
