//! The addresses that `--listen` and `--port` ask for.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::{bail, ensure};

use super::NFS_PORT;
use crate::arguments::Serve;

pub struct Addresses {
    /// As they were given, or the default one. Never empty.
    given: Vec<SocketAddr>,
    is_default: bool,
    port: Option<u16>,
}

impl Addresses {
    pub fn of(arguments: &Serve) -> anyhow::Result<Self> {
        let (port, mut given) = (arguments.port, Vec::new());
        for listen in &arguments.listen {
            let address = listen.with_default_port(port.unwrap_or(NFS_PORT));
            if let Some(port) = port.filter(|port| *port != address.port()) {
                bail!(
                    "--port says {port}, but --listen says {address}; leave out one of the ports"
                );
            }
            given.push(address);
        }
        let is_default = given.is_empty();
        if is_default {
            let ip = match (&arguments.allow[..], &arguments.exports) {
                ([], None) => IpAddr::from(Ipv4Addr::LOCALHOST),
                _ => IpAddr::from(Ipv6Addr::UNSPECIFIED),
            };
            given.push(SocketAddr::new(ip, port.unwrap_or(NFS_PORT)));
        }
        Ok(Self {
            given,
            is_default,
            port,
        })
    }

    pub fn is_default(&self) -> bool {
        self.is_default
    }

    /// Leaves out each address that another includes, since Linux would refuse to bind both. The
    /// first port stays first.
    pub fn to_bind(&self) -> Vec<SocketAddr> {
        let mut kept = Vec::new();
        for &address in &self.given {
            let wider = |so_far, &other| match includes(so_far, other) {
                false if includes(other, so_far) => other,
                _ => so_far,
            };
            let widest = self.given.iter().fold(address, wider);
            if !kept.iter().any(|&it| includes(it, widest)) {
                kept.push(widest);
            }
        }
        kept
    }

    /// A socket unit must listen on what the flags say, and on nothing else.
    pub fn require_agreement(&self, passed: &[SocketAddr]) -> anyhow::Result<()> {
        let (flag, says, agrees) = match (self.is_default, self.port) {
            (true, None) => return Ok(()),
            (true, Some(port)) => {
                let agrees = passed.iter().all(|it| [0, it.port()].contains(&port));
                ("--port", port.to_string(), agrees)
            }
            (false, _) => {
                let is_asked = |&it: &SocketAddr| self.given.iter().any(|&given| is_met(given, it));
                let is_passed = |&given: &SocketAddr| passed.iter().any(|&it| is_met(given, it));
                let agrees = passed.iter().all(is_asked) && self.to_bind().iter().all(is_passed);
                ("--listen", list(&self.given), agrees)
            }
        };
        ensure!(agrees, disagreement(flag, &says, &list(passed)));
        Ok(())
    }
}

/// Whether a socket at `actual` is what `asked` asks for.
pub fn is_met(asked: SocketAddr, actual: SocketAddr) -> bool {
    asked.ip() == actual.ip() && [0, actual.port()].contains(&asked.port())
}

pub fn disagreement(flag: &str, says: &str, actual: &str) -> String {
    format!(
        "{flag} says {says}, but the socket unit listens on {actual}; change that unit, or leave out {flag}"
    )
}

pub fn list(addresses: &[SocketAddr]) -> String {
    Vec::from_iter(addresses.iter().map(ToString::to_string)).join(", ")
}

/// Whether a socket at `wide` takes the connections to `narrow`.
fn includes(wide: SocketAddr, narrow: SocketAddr) -> bool {
    wide.port() == narrow.port()
        && match (wide.ip().to_canonical(), narrow.ip().to_canonical()) {
            (IpAddr::V4(wide), IpAddr::V4(narrow)) => wide.is_unspecified() || wide == narrow,
            (IpAddr::V4(_), IpAddr::V6(_)) => false,
            (IpAddr::V6(ip), _) => ip.is_unspecified() || wide == narrow,
        }
}
