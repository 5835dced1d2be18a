//! One export, its rules, and which of them admits a client.

use super::{Clients, Flavor, Options, ParsedOptions, Peer, RateLimits, Referral, Transport};
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

/// Only root can bind a port below this one, so `secure` trusts only those.
const FIRST_UNPRIVILEGED_PORT: u16 = 1024;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ExportSpec {
    pub path: PathBuf,
    pub rules: Vec<Rule>,
    /// `fsid=`, other than 0. It tells a disk from its clone.
    pub fsid: Option<String>,
    /// `mp`: the export is served only if this is a mount point.
    pub mount_point: Option<PathBuf>,
}

/// The options with which some clients may use an export.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    pub clients: Clients,
    pub options: Options,
    /// `refer=`: these clients are sent elsewhere.
    pub referral: Option<Arc<Referral>>,
    pub rate_limits: RateLimits,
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
    #[error("the export does not allow `sec={0}`")]
    Flavor(Flavor),
    #[error("the export does not allow `xprtsec={0}`")]
    Transport(Transport),
    /// It is neither admitted nor refused yet, and has to ask again.
    #[error("its rights depend on an answer that the name service has yet to give")]
    Undecided,
}

impl ExportSpec {
    /// An export that nobody may use yet.
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            ..Self::default()
        }
    }

    /// An export that only this machine may use, as its root.
    pub fn for_loopback(path: PathBuf, mut options: Options) -> Self {
        options.is_root = true;
        let rules = Clients::loopback().map(|clients| Rule {
            clients,
            options,
            referral: None,
            rate_limits: RateLimits::default(),
        });
        Self {
            rules: rules.into(),
            ..Self::new(path)
        }
    }

    pub fn add(&mut self, clients: Clients, parsed: ParsedOptions) {
        self.rules.push(Rule {
            clients,
            options: parsed.options,
            referral: parsed.referral.clone(),
            rate_limits: parsed.rate_limits.clone(),
        });
        self.adopt(parsed);
    }

    /// `fsid=` and `mp` belong to the whole export, so the first of each counts.
    pub(super) fn adopt(&mut self, parsed: ParsedOptions) {
        self.fsid = self.fsid.take().or(parsed.fsid);
        let wanted = match parsed.mount_point {
            Some(path) if path.as_os_str().is_empty() => Some(self.path.clone()),
            other => other,
        };
        self.mount_point = self.mount_point.take().or(wanted);
    }

    /// The first of the most specific rules that name `peer`, or that may yet turn out to. So an
    /// undecided client is led to this export, and waits there.
    pub fn rule_for(&self, peer: &Peer) -> Option<&Rule> {
        Some(self.best_rule(peer)?.0)
    }

    /// Whether the options for `peer` depend on an answer that the name service has yet to give.
    pub(crate) fn is_undecided(&self, peer: &Peer) -> bool {
        matches!(self.decide(peer), Err(Refusal::Undecided))
    }

    /// Also says whether the rule is known to name `peer`.
    fn best_rule(&self, peer: &Peer) -> Option<(&Rule, bool)> {
        let possible = self.rules.iter().filter_map(|rule| {
            let contains = rule.clients.contains(peer);
            (contains != Some(false)).then_some((rule, contains.is_some()))
        });
        possible.min_by_key(|(rule, _)| rule.clients.precedence())
    }

    /// The rules that could turn out to be `peer`'s, best first.
    pub(crate) fn candidates(&self, peer: &Peer) -> Vec<&Rule> {
        let is_possible = |rule: &&Rule| rule.clients.contains(peer) != Some(false);
        let mut rules: Vec<_> = self.rules.iter().filter(is_possible).collect();
        rules.sort_by_key(|rule| rule.clients.precedence());
        let is_certain = |rule: &&Rule| rule.clients.contains(peer).is_some();
        if let Some(last) = rules.iter().position(is_certain) {
            rules.truncate(last + 1);
        }
        rules
    }

    fn decide(&self, peer: &Peer) -> Result<&Rule, Refusal> {
        let no_rule = Refusal::Address(peer.address.ip());
        let (best, is_known) = self.best_rule(peer).ok_or(no_rule)?;
        // A missing answer does not matter if every possible rule has the same options.
        let makes_no_difference = || {
            let rules = self.candidates(peer);
            let is_alike = |it: &&Rule| it.options == best.options && it.referral == best.referral;
            rules.iter().any(|it| it.clients.contains(peer).is_some()) && rules.iter().all(is_alike)
        };
        let is_decided = is_known || makes_no_difference();
        is_decided.then_some(best).ok_or(Refusal::Undecided)
    }

    pub fn admit(&self, peer: &Peer) -> Result<Options, Refusal> {
        let (port, flavor) = (peer.address.port(), peer.flavor);
        let options = &self.decide(peer)?.options;
        if !options.transports.allow(peer.transport) {
            return Err(Refusal::Transport(peer.transport));
        }
        let options = options.under(flavor).ok_or(Refusal::Flavor(flavor))?;
        // A Kerberos ticket proves more than a privileged port does.
        if options.secure && port >= FIRST_UNPRIVILEGED_PORT && !flavor.is_kerberos() {
            return Err(Refusal::UnprivilegedPort(port));
        }
        Ok(options)
    }

    /// Whether both exports are sure to treat every client alike. False if any rule needs a client's
    /// names.
    pub(crate) fn has_rules_of(&self, other: &Self) -> bool {
        let is_same = |(one, other): (&Rule, &Rule)| match (&one.clients, &other.clients) {
            (clients, _) if clients.needs_names() || other.clients.needs_names() => false,
            (Clients::Host(one), Clients::Host(other)) => one.addresses() == other.addresses(),
            _ => true,
        };
        self.rules == other.rules && self.rules.iter().zip(&other.rules).all(is_same)
    }

    pub(crate) fn referral_for(&self, peer: &Peer) -> Option<&Arc<Referral>> {
        self.rule_for(peer)?.referral.as_ref()
    }

    pub(crate) fn has_referrals(&self) -> bool {
        self.rules.iter().any(|rule| rule.referral.is_some())
    }

    pub fn has_rate_limits(&self) -> bool {
        self.rules.iter().any(|rule| !rule.rate_limits.is_empty())
    }

    pub fn has_writers(&self) -> bool {
        let mut flavors = self.rules.iter().flat_map(|rule| rule.options.flavors());
        flavors.any(|it| !it.read_only)
    }
}
