//! What an administrator is told. `--json` prints these, so a field may be added but never changed.
//!
//! Every name and path is [`Escaped`](crate::Escaped), and a client's ID is 16 hexadecimal digits.

use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub struct Summary {
    pub version: String,
    pub pid: u32,
    /// The first of `addresses`.
    pub address: SocketAddr,
    #[serde(default)]
    pub addresses: Vec<SocketAddr>,
    pub uptime_seconds: u64,
    pub lease_seconds: u64,
    pub grace: bool,
    pub exports: Vec<String>,
    pub connections: usize,
    pub clients: usize,
    pub sessions: usize,
    pub opens: usize,
    pub lock_stateids: usize,
    pub delegations: usize,
    pub descriptors: usize,
    pub unwritten_bytes: u64,
    /// The clients that the grace period waits for.
    #[serde(default)]
    pub awaited: Vec<Awaited>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Awaited {
    /// Made from its name while it is absent.
    pub id: String,
    pub name: String,
    /// The last that is known.
    pub address: Option<IpAddr>,
    /// It has not come back yet.
    pub absent: bool,
    pub seconds_left: u64,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Client {
    pub id: String,
    pub name: String,
    /// Unknown while the client has no session.
    pub address: Option<IpAddr>,
    pub silent_seconds: u64,
    pub lapsed: bool,
    pub sessions: usize,
    pub opens: usize,
    pub lock_stateids: usize,
    pub delegations: usize,
    /// The grace period waits for it.
    #[serde(default)]
    pub awaited: bool,
    /// It is awaited and has not come back, so it holds nothing yet. Its ID is made from its name.
    #[serde(default)]
    pub absent: bool,
    /// How much longer it is awaited.
    #[serde(default)]
    pub seconds_left: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Open {
    /// Unknown if the file was not found in time.
    pub path: Option<String>,
    pub inode: u64,
    pub client: String,
    pub address: Option<IpAddr>,
    pub owner: String,
    /// `read`, `write` or `both`.
    pub access: String,
    /// `read`, `write`, `both` or `none`.
    pub deny: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Lock {
    pub path: Option<String>,
    pub inode: u64,
    pub client: String,
    pub address: Option<IpAddr>,
    pub owner: String,
    /// `read` or `write`.
    pub kind: String,
    pub first: u64,
    /// `None` if the lock reaches to the end of the file.
    pub last: Option<u64>,
    pub waiting: bool,
}

#[derive(Debug)]
pub struct ExportHealth {
    pub path: String,
    pub failure: Option<String>,
}

/// The start of the failure message of a check that is still running.
pub(super) const NOT_ANSWERED: &str = "its file system has not answered";

impl ExportHealth {
    pub fn hangs(&self) -> bool {
        (self.failure.as_ref()).is_some_and(|failure| failure.starts_with(NOT_ANSWERED))
    }
}
