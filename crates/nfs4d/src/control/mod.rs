//! The socket in the state directory. A connection carries one request and its answer, each a line
//! of JSON. The protocol is internal.

mod ask;
mod socket;

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::libc::{O_DIRECTORY, O_PATH};
use serde::{Deserialize, Serialize};

pub use ask::ask;
pub use socket::Socket;

const SOCKET_NAME: &str = "control";

#[derive(Serialize, Deserialize)]
pub enum Request {
    Status,
    Clients,
    Opens,
    Locks,
    Sample(Duration),
    Evict(String),
    Reload,
}

type Answer<T> = Result<T, String>;

/// A socket's path may have only 107 bytes, so it is named through its open directory.
struct ShortPath(File);

impl ShortPath {
    fn in_directory(state_dir: &Path) -> io::Result<Self> {
        let mut options = File::options();
        options.read(true).custom_flags(O_PATH | O_DIRECTORY);
        options.open(state_dir).map(Self)
    }

    fn get(&self) -> PathBuf {
        format!("/proc/self/fd/{}/{SOCKET_NAME}", self.0.as_raw_fd()).into()
    }
}
