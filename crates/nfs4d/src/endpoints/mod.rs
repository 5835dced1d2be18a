//! What the control socket, the HTTP port and the watchdog ask: a server, or its supervisor.
//!
//! They hold it weakly between requests, so that they need no stopping.

mod acceptor;
pub mod control_socket;
pub mod http;
pub mod systemd;

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::control::Request;

pub trait Instance: Send + Sync + 'static {
    /// Gives a line from [`control::success`](crate::control::success).
    fn answer(&self, request: Request) -> anyhow::Result<String>;

    fn metrics(&self) -> anyhow::Result<String>;

    fn health(&self, timeout: Duration) -> Health;

    fn responds_within(&self, timeout: Duration) -> bool;
}

#[derive(Serialize, Deserialize)]
pub struct Health {
    pub is_healthy: bool,
    pub text: String,
}

impl Health {
    pub fn bad(line: impl Into<String>) -> Self {
        Self {
            is_healthy: false,
            text: line.into() + "\n",
        }
    }
}
