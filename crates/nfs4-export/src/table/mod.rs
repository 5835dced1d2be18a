//! The exports table: who may use a directory, and on which terms.

mod clients;
mod options;

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

pub use clients::{ClientError, Clients};
pub use options::{OptionError, Options, Squash};

/// Only root can bind a port below this one, so `secure` trusts only those.
const FIRST_UNPRIVILEGED_PORT: u16 = 1024;

/// One exported directory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExportSpec {
    pub path: PathBuf,
    pub rules: Vec<Rule>,
    /// `fsid=`, other than 0. It tells a disk from its clone.
    pub fsid: Option<String>,
    /// `mp`: the export is served only if this is a mount point.
    pub mount_point: Option<PathBuf>,
}

/// Where a request comes from.
#[derive(Clone, Debug)]
pub struct Peer {
    pub address: SocketAddr,
}

impl From<SocketAddr> for Peer {
    fn from(address: SocketAddr) -> Self {
        Self {
            address: SocketAddr::new(address.ip().to_canonical(), address.port()),
        }
    }
}

/// The terms on which some clients may use an export.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    pub clients: Clients,
    pub options: Options,
}

/// Why a client was turned away. The message names what would admit it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("its address is not allowed; `--allow {0}` would admit it")]
    Address(IpAddr),
    #[error(
        "its source port {0} is not privileged; `-o insecure` would admit it, \
         or mount with `resvport`"
    )]
    UnprivilegedPort(u16),
}

impl ExportSpec {
    /// An export that only this machine may use, as its root.
    pub fn for_loopback(path: PathBuf, options: Options) -> Self {
        let options = Options {
            is_root: true,
            ..options
        };
        let rules = Clients::loopback()
            .into_iter()
            .map(|clients| Rule { clients, options })
            .collect();
        Self {
            path,
            rules,
            fsid: None,
            mount_point: None,
        }
    }

    /// The first of the most specific rules that name `peer`.
    pub fn rule_for(&self, peer: &Peer) -> Option<&Rule> {
        self.rules
            .iter()
            .filter(|rule| rule.clients.contains(peer.address.ip()))
            .min_by_key(|rule| rule.clients.precedence())
    }

    /// The options that apply to `peer`.
    pub fn admit(&self, peer: &Peer) -> Result<&Options, Refusal> {
        let address = peer.address;
        let rule = self.rule_for(peer).ok_or(Refusal::Address(address.ip()))?;
        if rule.options.secure && address.port() >= FIRST_UNPRIVILEGED_PORT {
            return Err(Refusal::UnprivilegedPort(address.port()));
        }
        Ok(&rule.options)
    }

    pub fn has_writers(&self) -> bool {
        self.rules.iter().any(|rule| !rule.options.read_only)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn export(rules: &[(&str, &str)]) -> ExportSpec {
        let rules = rules.iter().map(|(clients, options)| Rule {
            clients: Clients::resolve(clients).unwrap(),
            options: Options::default().with(options).unwrap(),
        });
        ExportSpec {
            path: "/d".into(),
            rules: rules.collect(),
            fsid: None,
            mount_point: None,
        }
    }

    fn anon_uid(export: &ExportSpec, peer: &str) -> Result<u32, Refusal> {
        export
            .admit(&peer.parse::<SocketAddr>().unwrap().into())
            .map(|o| o.anon_uid)
    }

    #[test]
    fn a_host_beats_a_network_which_beats_everyone() {
        let export = export(&[
            ("*", "anonuid=1"),
            ("10.0.0.0/24", "anonuid=2"),
            ("10.0.0.7", "anonuid=3"),
        ]);
        assert_eq!(anon_uid(&export, "10.0.1.1:700"), Ok(1));
        assert_eq!(anon_uid(&export, "10.0.0.8:700"), Ok(2));
        assert_eq!(anon_uid(&export, "10.0.0.7:700"), Ok(3));
    }

    #[test]
    fn an_ipv4_client_on_an_ipv6_socket_is_an_ipv4_client() {
        let export = export(&[("10.0.0.0/255.255.255.0", "anonuid=2")]);
        assert_eq!(anon_uid(&export, "[::ffff:10.0.0.8]:700"), Ok(2));
    }

    #[test]
    fn a_refusal_names_its_cause() {
        let export = ExportSpec::for_loopback("/d".into(), Options::default());
        assert_eq!(anon_uid(&export, "[::1]:1023"), Ok(65534));
        assert_eq!(
            anon_uid(&export, "127.0.0.1:1024"),
            Err(Refusal::UnprivilegedPort(1024))
        );
        assert_eq!(
            anon_uid(&export, "10.0.0.1:700"),
            Err(Refusal::Address([10, 0, 0, 1].into()))
        );
    }
}
