//! Starting the servers that are measured, each as a process of its own on loopback.

pub mod ganesha;
pub mod nfs4d;

use std::net::SocketAddr;
use std::process::Child;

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
