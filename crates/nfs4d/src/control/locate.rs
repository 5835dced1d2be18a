//! Finding the server that a command means, by its state directory or its port.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use anyhow::{anyhow, ensure};
use serde::Deserialize;

use super::client::Answers;
use super::{Request, SOCKET, SocketPath};
use crate::arguments::{WhichServer, port_in_environment};
use crate::config::{NFS_PORT, addresses, state_dir};

/// What a status says of the ports. A standby has none.
#[derive(Deserialize)]
struct Listening {
    #[serde(default)]
    addresses: Vec<SocketAddr>,
}

pub fn connect(server: &WhichServer) -> anyhow::Result<UnixStream> {
    let Some(state_dir) = &server.state_dir else {
        return by_port(server.port.or_else(port_in_environment));
    };
    // The directory may come from the environment, and be that of another server.
    if let Some(port) = server.port {
        require_port(state_dir, port)?;
    }
    connect_in(state_dir).map_err(|error| explain(&error, state_dir, None))
}

fn by_port(port: Option<u16>) -> anyhow::Result<UnixStream> {
    let default = state_dir::default_for(port.unwrap_or(NFS_PORT))?;
    if let Some(port) = port {
        // It may be a server's second port, and the packaged unit has one directory for any port.
        let mut running = running_beside(&default);
        running.sort_by_key(|it| *it != default);
        let is_it = |other: &&PathBuf| has_port(&addresses_in(other), port);
        if let Some(found) = running.iter().find(is_it) {
            return connect_in(found).map_err(|error| explain(&error, found, None));
        }
        require_port(&default, port)?;
    }
    connect_in(&default)
        .map_err(|error| explain(&error, &default, running_beside(&default).first()))
}

fn require_port(state_dir: &Path, port: u16) -> anyhow::Result<()> {
    let addresses = addresses_in(state_dir);
    ensure!(
        addresses.is_empty() || has_port(&addresses, port),
        "the server in {} listens on {}, not on port {port}",
        state_dir.display(),
        addresses::list(&addresses)
    );
    Ok(())
}

fn connect_in(state_dir: &Path) -> io::Result<UnixStream> {
    SocketPath::new(state_dir, SOCKET).and_then(|it| UnixStream::connect(it.get()))
}

fn addresses_in(state_dir: &Path) -> Vec<SocketAddr> {
    let ask = || Answers::on(connect_in(state_dir)?, &Request::Status)?.next::<Listening>();
    ask().map(|it| it.addresses).unwrap_or_default()
}

fn has_port(addresses: &[SocketAddr], port: u16) -> bool {
    addresses.iter().any(|it| it.port() == port)
}

/// The default directories in which a server runs.
fn running_beside(state_dir: &Path) -> Vec<PathBuf> {
    let siblings = state_dir.parent().and_then(|it| it.read_dir().ok());
    let paths = siblings.into_iter().flatten().flatten().map(|it| it.path());
    paths.filter(|path| connect_in(path).is_ok()).collect()
}

fn explain(error: &io::Error, state_dir: &Path, other: Option<&PathBuf>) -> anyhow::Error {
    let shown = state_dir.display();
    match error.kind() {
        ErrorKind::NotFound | ErrorKind::ConnectionRefused => {
            let advice = match other {
                Some(other) => format!("try --state-dir {}", other.display()),
                None => "give the server's --state-dir or --port".into(),
            };
            anyhow!("no nfs4d is running with the state directory {shown}; {advice}")
        }
        ErrorKind::PermissionDenied => {
            anyhow!("cannot reach the server in {shown}: only root and its own user may")
        }
        _ => anyhow!("cannot reach the server in {shown}: {error}"),
    }
}
