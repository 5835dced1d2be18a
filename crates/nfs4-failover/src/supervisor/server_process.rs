//! The server, as its supervisor sees it.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::ExitStatus;
use std::time::Duration;
use std::{env, io};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::process::Child;
use tokio::time::timeout;

use super::command;
use crate::election::{Candidate, Deadlines};
use crate::link::LEADER_VARIABLE;

/// Longer than the server's own limit on its last flush.
const STOP_TIMEOUT: Duration = Duration::from_secs(85);
/// A process outlives SIGKILL for as long as one of its threads waits for a disk.
const KILL_TIMEOUT: Duration = Duration::from_secs(1);

pub struct ServerProcess(Child);

/// Tells when the server has begun to serve.
pub struct Readiness(OwnedReadHalf);

impl ServerProcess {
    /// Runs this same program with the same arguments, even if an upgrade has replaced its file.
    pub fn start(candidate: &Candidate, state_dir: &Path) -> io::Result<(Self, Readiness)> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let (readiness, deadlines) = UnixStream::from_std(ours)?.into_split();
        let mut arguments = env::args_os();
        let mut command = command("/proc/self/exe");
        command
            .arg0(arguments.next().unwrap_or_default())
            .args(arguments)
            .env(LEADER_VARIABLE, candidate.leader_value())
            .env("NFS4D_STATE_DIR", state_dir)
            .stdin(OwnedFd::from(theirs))
            // A terminal's signals are for the supervisor.
            .process_group(0)
            .kill_on_drop(true);
        let child = command.spawn()?;
        tokio::spawn(send_deadlines(candidate.deadlines(), deadlines));
        Ok((Self(child), Readiness(readiness)))
    }

    pub async fn ended(&mut self) -> io::Result<ExitStatus> {
        self.0.wait().await
    }

    /// Sends SIGTERM, and waits up to `STOP_TIMEOUT` for the server to flush and exit.
    pub async fn ask_to_stop(&mut self) {
        if let Some(id) = self.0.id() {
            let _ = kill(Pid::from_raw(id as i32), Signal::SIGTERM);
        }
        let _ = timeout(STOP_TIMEOUT, self.0.wait()).await;
    }

    /// Returns `None` if the process still exists, and so may still be in a system call.
    pub async fn kill(mut self) -> Option<ExitStatus> {
        let _ = self.0.start_kill();
        timeout(KILL_TIMEOUT, self.0.wait()).await.ok()?.ok()
    }
}

impl Readiness {
    /// Never returns if the server ends first.
    pub async fn wait(mut self) {
        if self.0.read_u8().await.is_err() {
            std::future::pending().await
        }
    }
}

async fn send_deadlines(mut deadlines: Deadlines, mut link: OwnedWriteHalf) -> io::Result<()> {
    while let Some(deadline) = deadlines.next().await {
        let nanoseconds = deadline.as_nanos() as u64;
        link.write_all(&nanoseconds.to_ne_bytes()).await?;
    }
    Ok(())
}
