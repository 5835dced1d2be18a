//! A pipe for the server's output that the test can leave full.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use nfs4_client::Result;
use nix::libc::O_NONBLOCK;
use nix::sys::stat::Mode;
use tempfile::TempDir;

use crate::eventually;

/// A pipe that is read only when the test says so.
pub struct Pipe {
    ends: File,
    /// All that has been read so far.
    pub text: String,
    home: TempDir,
}

impl Pipe {
    pub fn create() -> Self {
        let home = tempfile::tempdir().unwrap();
        let path = home.path().join("pipe");
        nix::unistd::mkfifo(&path, Mode::S_IRWXU).unwrap();
        let mut options = File::options();
        options.read(true).write(true).custom_flags(O_NONBLOCK);
        let (ends, text) = (options.open(path).unwrap(), String::new());
        Self { ends, text, home }
    }

    pub fn path(&self) -> PathBuf {
        self.home.path().join("pipe")
    }

    /// A writing end that waits while the pipe is full.
    pub fn writer(&self) -> File {
        File::options().write(true).open(self.path()).unwrap()
    }

    pub fn fill(&mut self) {
        while self.ends.write(b"\n").is_ok() {}
    }

    pub async fn read_until(&mut self, wanted: &str) -> Result<()> {
        eventually(wanted, async || {
            let _ = self.ends.read_to_string(&mut self.text);
            Ok(self.text.contains(wanted))
        })
        .await
    }
}
