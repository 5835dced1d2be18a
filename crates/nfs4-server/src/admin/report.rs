//! What an administrator is told. `--json` prints these, so a field may be added but never changed.
//!
//! Every name and path is [`Escaped`](crate::Escaped), and a client's ID is 16 hexadecimal digits.

use std::fmt;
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
    #[serde(default)]
    pub problems: Vec<Problem>,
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

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct File {
    /// Unknown if the file was not found in time.
    pub path: Option<String>,
    pub inode: u64,
    /// `path` is a name that it had.
    #[serde(default)]
    pub removed: bool,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Holder {
    pub client: String,
    pub address: Option<IpAddr>,
    /// The users, after squashing, as far as they are known.
    #[serde(default)]
    pub uids: Vec<u32>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Delegation {
    #[serde(flatten)]
    pub file: File,
    #[serde(flatten)]
    pub holder: Holder,
    /// `read` or `write`.
    pub kind: String,
    pub directory: bool,
    pub recalled: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Open {
    #[serde(flatten)]
    pub file: File,
    #[serde(flatten)]
    pub holder: Holder,
    pub owner: String,
    /// `read`, `write` or `both`.
    pub access: String,
    /// `read`, `write`, `both` or `none`.
    pub deny: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Lock {
    #[serde(flatten)]
    pub file: File,
    #[serde(flatten)]
    pub holder: Holder,
    pub owner: String,
    /// `read` or `write`.
    pub kind: String,
    pub first: u64,
    /// `None` if the lock reaches to the end of the file.
    pub last: Option<u64>,
    pub waiting: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RunningCopy {
    pub client: String,
    pub address: Option<IpAddr>,
    pub source: File,
    pub target: File,
}

/// What a release has done, and what is still held.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Released {
    pub path: String,
    pub outcome: ReleaseOutcome,
    /// How many delegations were recalled.
    pub recalled: usize,
    /// The courtesy clients that have lost their state.
    pub expired: Vec<Client>,
    /// The courtesy clients that still hold something there.
    #[serde(default)]
    pub lapsed: Vec<Client>,
    pub delegations: Vec<Delegation>,
    pub opens: Vec<Open>,
    pub locks: Vec<Lock>,
    pub copies: Vec<RunningCopy>,
    /// How many clients of the previous run may still reclaim state, here or elsewhere.
    pub awaited: usize,
    /// The files that the server has open for its own use.
    pub server_files: Vec<String>,
    /// Why files were not flushed or closed.
    pub failures: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReleaseOutcome {
    /// Nothing is held.
    Free,
    /// No delegation is left and all data is on disk, but files are open.
    InUse,
    #[default]
    Unfinished,
}

/// An export that is not served, or a mount that does not work.
#[derive(Debug, Serialize, Deserialize)]
pub struct Problem {
    pub path: String,
    pub state: ProblemState,
    pub reason: String,
    /// For how long it has hung.
    pub seconds: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ProblemState {
    Skipped,
    Waiting,
    Hung,
    Failed,
}

impl ProblemState {
    pub const ALL: [Self; 4] = [Self::Skipped, Self::Waiting, Self::Hung, Self::Failed];

    pub fn name(self) -> &'static str {
        match self {
            Self::Skipped => "skipped",
            Self::Waiting => "waiting",
            Self::Hung => "hung",
            Self::Failed => "failed",
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.path, self.reason)?;
        (self.seconds).map_or(Ok(()), |seconds| write!(f, " for {seconds} s"))
    }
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
