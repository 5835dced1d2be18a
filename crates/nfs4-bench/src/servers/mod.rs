//! Starting the servers that are measured, each as a process of its own on loopback.

pub mod ganesha;
pub mod nfs4d;
pub(crate) mod program;

use std::fs;
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::poll::poll;
use crate::usage::CpuTime;

const STOP_LIMIT: Duration = Duration::from_secs(120);

/// A server that this program started. Dropping it kills the server.
#[derive(Debug)]
pub struct RunningServer {
    address: SocketAddr,
    process: Process,
}

impl RunningServer {
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn pid(&self) -> u32 {
        self.process.0.id()
    }

    /// Sends SIGTERM, and waits for the exit.
    pub(crate) async fn stop(&mut self) -> Result<ExitStatus> {
        kill(Pid::from_raw(self.pid().try_into()?), Signal::SIGTERM)?;
        let status = poll(STOP_LIMIT, || Ok(self.process.0.try_wait()?)).await;
        status.context("the server does not stop")
    }

    /// The resident set size, which leaves out kernel memory.
    pub fn resident_bytes(&self) -> Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid()))?;
        let kibibytes = status
            .lines()
            .find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"))
            .context("the server has ended")?;
        Ok(kibibytes.trim().parse::<u64>()? << 10)
    }

    pub fn threads(&self) -> Result<usize> {
        Ok(fs::read_dir(format!("/proc/{}/task", self.pid()))?.count())
    }

    pub fn descriptors(&self) -> Result<usize> {
        Ok(fs::read_dir(format!("/proc/{}/fd", self.pid()))?.count())
    }

    /// The user and system time of all its threads so far.
    pub fn cpu_time(&self) -> Result<Duration> {
        Ok(CpuTime::of_process(self.pid())?.total())
    }
}

/// A child process that does not outlive this value.
#[derive(Debug)]
pub(crate) struct Process(pub(crate) Child);

impl Process {
    /// Starts the child in a process group of its own, so that Ctrl-C leaves this program to clean
    /// up in order. A shell kills the child if this program is killed. PR_SET_PDEATHSIG would not
    /// outlast nfs4d's changes of ids.
    pub(crate) fn command(program: impl AsRef<std::ffi::OsStr>) -> Command {
        let script = r#"exec 3<&0; { read -r _ <&3; kill -KILL 0; } & exec "$0" "$@" 3<&-"#;
        let mut command = Command::new("sh");
        command.args(["-c", script]).arg(program);
        command.process_group(0).stdin(Stdio::piped());
        command
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
