//! The internal protocol of the control socket, which lies in the state directory. A connection
//! carries one request and its answer, each a line of JSON. `endpoints` has the server's end.

pub mod client;
mod locate;
pub mod reports;

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nfs4_server::admin::TypedPath;
use nfs4_server::admin::activity::{Query, Selection};
use nfs4_server::admin::rate_limits::LimitChange;
use nix::libc::{O_DIRECTORY, O_PATH};
use serde::{Deserialize, Serialize};

use crate::arguments::LogLevel;

pub const SOCKET: &str = "control";
/// The socket of a supervised server. Its supervisor listens on `SOCKET`.
pub const SUPERVISED_SOCKET: &str = "server-control";

/// How every release begins its answer to a request of a later one.
pub const UNKNOWN_REQUEST: &str = "the server does not know this request";

#[derive(Serialize, Deserialize)]
pub enum Request {
    Status,
    Clients,
    Opens,
    Locks,
    Delegations,
    /// One of the four listings above, for the files at and beneath a path.
    Beneath(TypedPath, Box<Request>),
    /// Answered with the ID of a watch for `top`, which the next three name.
    StartWatch(Query),
    RenewWatch(u64),
    Activity(u64, Selection),
    StopWatch(u64),
    Evict(String),
    Release(TypedPath, Duration),
    Limits,
    ChangeLimit(LimitChange),
    Reload,
    Handover,
    /// Sets the level, if one is given. The answer is the level.
    LogLevel(Option<LogLevel>),
    /// It has two answers, `Checked` and `Upgraded`. They cross releases, and must stay compatible.
    Upgrade,
    // The rest come only from a supervisor.
    Flush,
    Metrics,
    Health(Duration),
    Ping(Duration),
}

pub type Answer<T> = Result<T, String>;

pub fn success(report: impl Serialize) -> anyhow::Result<String> {
    Ok(serde_json::to_string(&Answer::Ok(report))?)
}

/// A socket's path may have only 107 bytes, so it is named through its open directory.
pub struct SocketPath {
    directory: File,
    name: &'static str,
}

impl SocketPath {
    pub fn new(state_dir: &Path, name: &'static str) -> io::Result<Self> {
        let mut options = File::options();
        options.read(true).custom_flags(O_PATH | O_DIRECTORY);
        let directory = options.open(state_dir)?;
        Ok(Self { directory, name })
    }

    pub fn get(&self) -> PathBuf {
        format!("/proc/self/fd/{}/{}", self.directory.as_raw_fd(), self.name).into()
    }
}
