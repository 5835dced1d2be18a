//! Starting the servers that are measured, each as a process of its own on loopback.

pub mod ganesha;
pub mod nfs4d;

use std::fs;
use std::net::SocketAddr;
use std::process::Child;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::usage::CpuTime;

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
        Ok(CpuTime::of_process(self.pid())?.total())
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
