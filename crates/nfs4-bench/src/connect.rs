//! Connecting to any server, and looking up a directory on it.

use std::io::ErrorKind::{AddrInUse, PermissionDenied};
use std::net::{SocketAddr, ToSocketAddrs};

use anyhow::{Context, Result};
use nfs4_client::{Client, ClientOptions, Error};
use nfs4_wire::rpc::{AuthStatus, Rejection};
use nfs4_wire::{FileHandle, Status};
use nix::unistd::{getegid, geteuid};

use crate::retry::retry;

pub fn resolve(server: &str) -> Result<SocketAddr> {
    let unusable = || format!("--server {server} is not a usable ADDR:PORT");
    let first = server.to_socket_addrs().with_context(unusable)?.next();
    first.with_context(|| format!("{server} has no address"))
}

/// Connects as this process's user, from a privileged port if it may, and finds `path`.
pub(crate) async fn connect_to_path(
    server: SocketAddr,
    options: ClientOptions,
    path: &str,
) -> Result<(Client, FileHandle)> {
    let minor = options.minor;
    let connected = try_connect(server, options, path).await;
    connected.map_err(|error| explain(error, server, minor, path))
}

async fn try_connect(
    server: SocketAddr,
    options: ClientOptions,
    path: &str,
) -> Result<(Client, FileHandle), Error> {
    let mut options = options.user(geteuid().as_raw(), getegid().as_raw());
    options.connect.privileged_port = true;
    let client = match retry!(Client::connect(server, options.clone())) {
        Err(Error::Connect { cause, .. })
            if matches!(cause.kind(), PermissionDenied | AddrInUse) =>
        {
            options.connect.privileged_port = false;
            retry!(Client::connect(server, options.clone()))?
        }
        outcome => outcome?,
    };
    match retry!(client.lookup_path(path)) {
        Ok(parent) => Ok((client, parent)),
        Err(error) => client.destroy().await.and(Err(error)),
    }
}

fn explain(error: Error, server: SocketAddr, minor: u32, path: &str) -> anyhow::Error {
    let is_too_weak = matches!(error, Error::Rejected(Rejection::Auth(AuthStatus::TOOWEAK)));
    let context = match error.status() {
        _ if matches!(error, Error::Connect { .. }) => return error.into(),
        Some(Status::MINOR_VERS_MISMATCH) => {
            format!("{server} does not serve NFSv4.{minor}; try another --minor")
        }
        status if is_too_weak || status == Some(Status::PERM) => {
            format!("{server} refuses this client; without root, the export must be `insecure`")
        }
        _ => format!("cannot reach {path} on {server}"),
    };
    anyhow::Error::new(error).context(context)
}
