//! Starting the servers that are measured, each as a process of its own on loopback.

pub mod ganesha;
pub mod nfs4d;

use std::fs;
use std::net::SocketAddr;
use std::process::Child;
use std::time::Duration;

use anyhow::{Context, Result};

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

    /// Its own memory, without what the kernel holds for it.
    pub fn resident_bytes(&self) -> Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid()))?;
        let kibibytes = status
            .lines()
            .find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"))
            .context("the server has ended")?;
        Ok(kibibytes.trim().parse::<u64>()? << 10)
    }

    /// What all its threads have used so far, in user space and in the kernel.
    pub fn cpu_time(&self) -> Result<Duration> {
        /// The unit of times in /proc.
        const TICK: Duration = Duration::from_millis(10);
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.pid()))?;
        let (_name, fields) = stat
            .rsplit_once(") ")
            .context("/proc has an unknown format")?;
        let user_and_system = fields.split(' ').skip(11).take(2);
        Ok(TICK
            * user_and_system
                .map(str::parse::<u32>)
                .sum::<Result<u32, _>>()?)
    }
}

/// A child process that does not outlive this value.
#[derive(Debug)]
pub(crate) struct Process(pub(crate) Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
