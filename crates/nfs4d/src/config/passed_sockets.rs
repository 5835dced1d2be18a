//! The sockets that systemd passes (sd_listen_fds(3)): those of a socket unit, and those that an
//! earlier run has put in the service's descriptor store.

use std::env;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{OwnedFd, RawFd};

use anyhow::{Context, ensure};
use rustix::net::{Shutdown, ipproto, sockopt};

pub const VARIABLES: [&str; 3] = ["LISTEN_PID", "LISTEN_FDS", "LISTEN_FDNAMES"];

const FIRST_DESCRIPTOR: RawFd = 3;
const STORED_PREFIX: &str = "nfs4d-stored-";

#[derive(Clone, Copy, PartialEq, derive_more::Display)]
pub enum Port {
    #[display("nfs")]
    Nfs,
    #[display("metrics")]
    Metrics,
}

#[derive(Default)]
pub struct PassedSockets {
    activated: Vec<(Port, TcpListener)>,
    stored: Vec<(String, OwnedFd)>,
}

/// What to tell systemd, once threads may be started.
#[derive(Default)]
pub struct StoreChanges {
    pub removed: Vec<String>,
    pub added: Vec<(String, OwnedFd)>,
}

/// It holds the address that was asked for, which for port 0 is not the socket's. A name may have no
/// colon.
pub fn stored_name(port: Port, address: SocketAddr) -> String {
    format!("{STORED_PREFIX}{port}-{address}").replace(':', "_")
}

impl PassedSockets {
    pub fn take() -> anyhow::Result<Self> {
        let mut passed = Self::default();
        let [pid, count, names] = VARIABLES.map(|name| env::var(name).unwrap_or_default());
        if pid.parse() != Ok(std::process::id()) || count.is_empty() {
            return Ok(passed);
        }
        let count: u16 = count.parse().context("LISTEN_FDS is not a number")?;
        let mut names = names.split(':');
        for number in (FIRST_DESCRIPTOR..).take(count.into()) {
            let added = passed.add(number, names.next().unwrap_or_default());
            added.with_context(|| format!("cannot use descriptor {number} of LISTEN_FDS"))?;
        }
        Ok(passed)
    }

    fn add(&mut self, number: RawFd, name: &str) -> anyhow::Result<()> {
        let socket = nfs4_export::take_inherited(number).ok();
        let socket = socket.context("it is not open")?;
        if name.starts_with(STORED_PREFIX) {
            self.stored.push((name.into(), socket));
            return Ok(());
        }
        ensure!(
            is_tcp_listener(&socket),
            "it is not a listening TCP socket; a socket unit needs ListenStream=PORT and Accept=no"
        );
        let port = match name {
            "metrics" => Port::Metrics,
            _ => Port::Nfs,
        };
        ensure!(
            port == Port::Nfs || self.activated.iter().all(|(other, _)| *other != port),
            "it is a second socket with FileDescriptorName=metrics; pass at most one"
        );
        self.activated.push((port, socket.into()));
        Ok(())
    }

    pub fn take_activated(&mut self, port: Port) -> Vec<TcpListener> {
        let taken = self.activated.extract_if(.., |(it, _)| *it == port);
        taken.map(|(_, listener)| listener).collect()
    }

    pub fn take_stored(&mut self, name: &str) -> Option<TcpListener> {
        let is_it = |(its_name, socket): &(String, _)| its_name == name && is_tcp_listener(socket);
        let index = self.stored.iter().position(is_it)?;
        Some(self.stored.remove(index).1.into())
    }

    /// Frees the ports of the stored sockets that have not been taken, and gives their names.
    pub fn close_the_rest(self) -> Vec<String> {
        let close = |(name, socket)| {
            // This ends the listening at once, though systemd closes its copy only later.
            let _ = rustix::net::shutdown(&socket, Shutdown::Both);
            name
        };
        self.stored.into_iter().map(close).collect()
    }
}

fn is_tcp_listener(socket: &OwnedFd) -> bool {
    sockopt::socket_protocol(socket) == Ok(Some(ipproto::TCP))
        && sockopt::socket_acceptconn(socket) == Ok(true)
}
