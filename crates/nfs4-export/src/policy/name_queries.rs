//! What has to be known of a client before a table's rules can be applied to it, and finding it out.

use super::{Clients, ExportSpec, HostName, NoAnswer, Peer, PeerNames, Rule, name_service};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

#[derive(Clone, Default)]
pub struct NameQueries {
    /// Counts the tables so far.
    pub generation: u64,
    /// In the table's order.
    exports: Vec<Arc<ExportSpec>>,
    /// The host names that were not found when the table was read.
    hosts: Vec<Arc<HostName>>,
    netgroups: Vec<String>,
    is_needed: bool,
}

impl NameQueries {
    pub(crate) fn add(&mut self, export: &Arc<ExportSpec>) {
        self.exports.push(Arc::clone(export));
        for rule in export.rules.iter().filter(|it| it.clients.needs_names()) {
            self.is_needed = true;
            match &rule.clients {
                Clients::Host(host) if !self.hosts.iter().any(|it| Arc::ptr_eq(it, host)) => {
                    self.hosts.push(Arc::clone(host));
                }
                Clients::Netgroup(name) if !self.netgroups.contains(name) => {
                    self.netgroups.push(name.clone());
                }
                _ => {}
            }
        }
    }

    /// Whether any rule needs a client's [`PeerNames`].
    pub fn is_needed(&self) -> bool {
        self.is_needed
    }

    /// Whether a missing answer leaves open what `peer` mounts as `server:/`, or where it is
    /// referred elsewhere. Either can change what any handle means to it.
    pub fn is_namespace_undecided(&self, peer: &Peer) -> bool {
        let names = peer.names.as_ref();
        if !self.is_needed || names.is_some_and(|it| it.complete_for == Some(self.generation)) {
            return false;
        }
        let mut has_root = false;
        self.exports.iter().any(|export| {
            if !export.is_undecided(peer) {
                has_root |= export.rule_for(peer).is_some_and(|it| it.options.is_root);
                return false;
            }
            let matters = |it: &Rule| it.referral.is_some() || (it.options.is_root && !has_root);
            export.candidates(peer).into_iter().any(matters)
        })
    }

    /// Looks up what the rules need to know of `address`, and keeps the answers in `last` where it gets
    /// none. Waits for the name service, and gives the first failure too.
    pub fn look_up(
        &self,
        address: SocketAddr,
        last: Option<&PeerNames>,
    ) -> (PeerNames, Option<NoAnswer>) {
        let (ip, mut failure) = (address.ip(), None);
        let mut names = PeerNames::default();
        for host in &self.hosts {
            failure = failure.or(host.ask().err());
            let is_its = host.last_answer().map(|found| found.contains(&ip));
            names.hosts.extend(is_its.map(|it| (Arc::clone(host), it)));
        }
        let needs_more = !self.decides(address, &names);
        if let Some(last) = last {
            (names.host, names.netgroups) = (last.host.clone(), last.netgroups.clone());
        }
        if needs_more {
            match name_service::confirmed_name(ip) {
                Ok(host) => names.host = Some(host),
                Err(cause) => failure = failure.or(Some(cause)),
            }
            for netgroup in &self.netgroups {
                match is_member(netgroup, ip, names.host.as_ref()) {
                    Ok(None) => {}
                    Ok(Some(is_member)) => {
                        names.netgroups.retain(|(name, _)| name != netgroup);
                        names.netgroups.push((netgroup.clone(), is_member));
                    }
                    Err(cause) => failure = failure.or(Some(cause)),
                }
            }
        }
        names.complete_for = self.decides(address, &names).then_some(self.generation);
        (names, failure)
    }

    fn decides(&self, address: SocketAddr, names: &PeerNames) -> bool {
        let peer = Peer {
            names: Some(Arc::new(names.clone())),
            ..address.into()
        };
        !self.exports.iter().any(|it| it.is_undecided(&peer))
    }
}

/// A netgroup may list a host by its address, its name or the first part of its name. Gives `None`
/// if it depends on a name that is not known.
fn is_member(
    netgroup: &str,
    address: IpAddr,
    host: Option<&Option<String>>,
) -> Result<Option<bool>, NoAnswer> {
    let lists = |name: &str| name_service::is_in_netgroup(netgroup, name);
    if lists(&address.to_string())? {
        return Ok(Some(true));
    }
    let Some(Some(name)) = host else {
        return Ok(host.map(|_| false));
    };
    Ok(Some(match name.split_once('.') {
        _ if lists(name)? => true,
        Some((short, _)) => lists(short)? && name_service::leads_to(short, address)?,
        None => false,
    }))
}
