//! The exports table: who may use a directory, and on which terms.

mod clients;
mod file;
mod options;
mod peer;
mod referral;
mod security;
mod words;

pub use clients::{ClientError, Clients};
pub use file::{ExportsFile, Remark};
pub use options::{OptionError, Options, Squash, Terms};
pub use peer::{Names, Peer};
pub use referral::{Location, Referral, ReferralError};
pub use security::{Flavor, FlavorTerms, Transport, Transports};
pub(crate) use words::octal_escape;

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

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

/// The terms on which some clients may use an export.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    pub clients: Clients,
    pub options: Options,
    /// `refer=`: these clients are sent elsewhere.
    pub referral: Option<Arc<Referral>>,
}

/// Why a client was turned away. The message names what would admit it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error(
        "its address is not allowed; `--allow {0}`, or that address in the exports file, would admit it"
    )]
    Address(IpAddr),
    #[error(
        "its source port {0} is not privileged; the option `insecure` would admit it, or mount with `resvport`"
    )]
    UnprivilegedPort(u16),
    #[error("the export does not allow `sec={}`", .0.name())]
    Flavor(Flavor),
    #[error("the export does not allow `xprtsec={}`", .0.name())]
    Transport(Transport),
}

impl ExportSpec {
    /// An export that nobody may use yet.
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            rules: Vec::new(),
            fsid: None,
            mount_point: None,
        }
    }

    /// An export that only this machine may use, as its root.
    pub fn for_loopback(path: PathBuf, mut options: Options) -> Self {
        options.is_root = true;
        let rules = Clients::loopback().map(|clients| Rule {
            clients,
            options,
            referral: None,
        });
        Self {
            rules: rules.into(),
            ..Self::new(path)
        }
    }

    /// `fsid=` and `mp` belong to the whole export, so the first of each counts.
    pub fn add(&mut self, clients: Clients, terms: Terms) {
        self.rules.push(Rule {
            clients,
            options: terms.options,
            referral: terms.referral,
        });
        self.fsid = self.fsid.take().or(terms.fsid);
        let wanted = terms.mount_point.map(|it| {
            if it.as_os_str().is_empty() {
                self.path.clone()
            } else {
                it
            }
        });
        self.mount_point = self.mount_point.take().or(wanted);
    }

    /// The first of the most specific rules that name `peer`.
    pub fn rule_for(&self, peer: &Peer) -> Option<&Rule> {
        self.rules
            .iter()
            .filter(|rule| rule.clients.contains(peer))
            .min_by_key(|rule| rule.clients.precedence())
    }

    /// The options that apply to `peer`.
    pub fn admit(&self, peer: &Peer) -> Result<Options, Refusal> {
        let address = peer.address;
        let options = &self
            .rule_for(peer)
            .ok_or(Refusal::Address(address.ip()))?
            .options;
        if !options.transports.allow(peer.transport) {
            return Err(Refusal::Transport(peer.transport));
        }
        let options = options
            .under(peer.flavor)
            .ok_or(Refusal::Flavor(peer.flavor))?;
        // A ticket proves more than a port does.
        if options.secure && address.port() >= FIRST_UNPRIVILEGED_PORT && !peer.flavor.is_kerberos()
        {
            return Err(Refusal::UnprivilegedPort(address.port()));
        }
        Ok(options)
    }

    pub(crate) fn referral_for(&self, peer: &Peer) -> Option<&Arc<Referral>> {
        self.rule_for(peer)?.referral.as_ref()
    }

    pub(crate) fn has_referrals(&self) -> bool {
        self.rules.iter().any(|rule| rule.referral.is_some())
    }

    pub fn has_writers(&self) -> bool {
        self.rules
            .iter()
            .flat_map(|rule| rule.options.flavors())
            .any(|terms| !terms.read_only)
    }
}
