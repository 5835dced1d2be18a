//! Opening the NFS ports and the HTTP port, unless systemd passes them.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use anyhow::{anyhow, ensure};

use super::addresses::{self, Addresses};
use super::passed_sockets::{PassedSockets, Port, StoreChanges, stored_name};
use crate::arguments::Serve;

pub struct Listeners {
    /// Never empty.
    pub nfs: Vec<TcpListener>,
    pub metrics: Option<TcpListener>,
}

pub fn addresses_of(listeners: &[TcpListener]) -> io::Result<Vec<SocketAddr>> {
    listeners.iter().map(TcpListener::local_addr).collect()
}

/// A supervised server gives no `metrics`: its supervisor answers there, also while it does not run.
pub fn for_server(
    arguments: &Serve,
    metrics: Option<SocketAddr>,
) -> anyhow::Result<(Listeners, StoreChanges)> {
    let addresses = Addresses::of(arguments)?;
    let mut passed = PassedSockets::take()?;
    let mut nfs = passed.take_activated(Port::Nfs);
    let mut wanted = Vec::new();
    if nfs.is_empty() {
        for address in addresses.to_bind() {
            wanted.push((
                address,
                passed.take_stored(&stored_name(Port::Nfs, address)),
            ));
        }
    } else {
        addresses.require_agreement(&addresses_of(&nfs)?)?;
    }
    // This frees the ports that are no longer wanted, so it comes before any is bound.
    let (metrics, mut changes) = for_metrics(passed, metrics)?;
    for (address, stored) in wanted {
        nfs.push(match stored {
            Some(listener) => listener,
            None => bind(Port::Nfs, address, addresses.is_default(), &mut changes)?,
        });
    }
    Ok((Listeners { nfs, metrics }, changes))
}

pub fn for_supervisor(arguments: &Serve) -> anyhow::Result<(Option<TcpListener>, StoreChanges)> {
    let mut passed = PassedSockets::take()?;
    ensure!(
        passed.take_activated(Port::Nfs).is_empty(),
        "a member of a failover group cannot take its NFS port from a socket unit, because only the leader may listen; disable that unit"
    );
    for_metrics(passed, arguments.metrics)
}

fn for_metrics(
    mut passed: PassedSockets,
    address: Option<SocketAddr>,
) -> anyhow::Result<(Option<TcpListener>, StoreChanges)> {
    let activated = passed.take_activated(Port::Metrics).pop();
    if let Some((listener, given)) = activated.as_ref().zip(address) {
        let actual = listener.local_addr()?;
        ensure!(
            addresses::is_met(given, actual),
            addresses::disagreement("--metrics", &given.to_string(), &actual.to_string())
        );
    }
    let listener = activated.or_else(|| passed.take_stored(&stored_name(Port::Metrics, address?)));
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
    let flag = match port {
        Port::Nfs if is_default => "--port",
        Port::Nfs => "--listen",
        Port::Metrics => "--metrics",
    };
    let listener = listener.map_err(|error| cannot_listen(address, &error, flag))?;
    changes.added.push((name, listener.try_clone()?.into()));
    Ok(listener)
}

fn cannot_listen(address: SocketAddr, error: &io::Error, flag: &str) -> anyhow::Error {
    let cause = match error.kind() {
        ErrorKind::AddrInUse => "the port is in use".into(),
        ErrorKind::AddrNotAvailable => "this machine has no such address".into(),
        _ => error.to_string(),
    };
    anyhow!("cannot listen on {address}: {cause}; choose another with {flag}")
}
