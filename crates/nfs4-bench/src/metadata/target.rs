//! What a row is measured on.

use std::fs::{self, Permissions};
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use tempfile::TempDir;

#[derive(Debug, Clone, PartialEq, Eq, derive_more::Display)]
pub enum Target {
    #[display("nfs4d")]
    Nfs4d,
    #[display("ganesha")]
    Ganesha,
    #[display("global-mutex")]
    GlobalMutex,
    /// nfs4d, reached over this many connections.
    #[display("nconnect={_0}")]
    Connections(u8),
    #[display("{}", _0.address)]
    Given(GivenServer),
    /// No server: the system calls alone.
    #[display("floor")]
    LocalCalls,
}

/// A server that already runs on this machine.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GivenServer {
    pub address: SocketAddr,
    /// A directory, as a client names it.
    pub path: String,
    /// The same directory, as a local program names it.
    pub local_path: PathBuf,
}

impl GivenServer {
    /// Makes a directory in which any user may create, and says how a client names it.
    pub(super) fn make_work_directory(&self) -> Result<(TempDir, String)> {
        let parent = &self.local_path;
        let made = TempDir::with_prefix_in("nfs4-bench-", parent)
            .with_context(|| format!("cannot make a directory in {}", parent.display()))?;
        fs::set_permissions(made.path(), Permissions::from_mode(0o1777))?;
        let name = made.path().file_name().expect("it has the prefix");
        let path = format!("{}/{}", self.path.trim_end_matches('/'), name.display());
        Ok((made, path))
    }
}
