//! Opening the NFS port and the HTTP port.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};

use anyhow::anyhow;

use super::NFS_PORT;
use crate::arguments::Serve;

pub fn for_nfs(arguments: &Serve) -> anyhow::Result<TcpListener> {
    let default = match (&arguments.allow[..], &arguments.exports) {
        ([], None) => SocketAddr::from((Ipv4Addr::LOCALHOST, NFS_PORT)),
        _ => SocketAddr::from((Ipv6Addr::UNSPECIFIED, NFS_PORT)),
    };
    let mut address = arguments.listen.unwrap_or(default);
    let mut listener = nfs4_server::listen(address);
    let lacks_ipv6 = |error: &io::Error| error.raw_os_error() == Some(nix::libc::EAFNOSUPPORT);
    if arguments.listen.is_none() && listener.as_ref().is_err_and(lacks_ipv6) {
        address.set_ip(Ipv4Addr::UNSPECIFIED.into());
        listener = nfs4_server::listen(address);
    }
    listener.map_err(|error| cannot_listen(address, &error, "--listen"))
}

pub fn for_metrics(address: SocketAddr) -> anyhow::Result<TcpListener> {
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
