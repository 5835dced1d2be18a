//! The client part of an export rule.

use super::{HostName, Peer};
use glob::Pattern;
use ipnet::IpNet;
use nix::errno::Errno;
use nix::net::if_::if_nametoindex;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

/// A set of clients. Of several that match, exports(5) prefers the kind that is listed first here.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Clients {
    Address(IpAddr),
    Host(Arc<HostName>),
    Network(IpNet),
    Wildcard(Pattern),
    Netgroup(String),
    Everyone,
    /// A link-local address or network, and the name or index of its interface. The interface does not
    /// affect its precedence.
    Scoped(Box<Clients>, String),
}

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("`{}` is not a network; write it like 10.0.0.0/24 or fd00::/64", .0.escape_debug())]
    BadNetwork(String),
    #[error("`{}` is not an address, a network, a host name, a wildcard, an @netgroup or `*`", .0.escape_debug())]
    Unsupported(String),
    #[error("`{}` is not a link-local address with its interface; write it like fe80::1%eth0 or fe80::%eth0/64", .0.escape_debug())]
    BadScope(String),
}

impl Clients {
    pub fn loopback() -> [Self; 2] {
        [
            Self::Network(IpNet::new_assert(Ipv4Addr::new(127, 0, 0, 0).into(), 8)),
            Self::Address(Ipv6Addr::LOCALHOST.into()),
        ]
    }

    /// Reads any form of exports(5), without asking the name service.
    pub fn parse(text: &str) -> Result<Self, ClientError> {
        let unsupported = || ClientError::Unsupported(text.into());
        let is_name = |name: &str, also| !name.starts_with('-') && is_word(name, also);
        if text == "*" {
            Ok(Self::Everyone)
        } else if text.contains('%') {
            scoped(text).ok_or_else(|| ClientError::BadScope(text.into()))
        } else if let Some((address, mask)) = text.split_once('/') {
            let network = network(address, mask).map(Self::Network);
            network.ok_or_else(|| ClientError::BadNetwork(text.into()))
        } else if let Ok(address) = without_brackets(text).parse::<IpAddr>() {
            Ok(Self::Address(address.to_canonical()))
        } else if let Some(group) = text.strip_prefix('@').filter(|group| is_name(group, "")) {
            Ok(Self::Netgroup(group.into()))
        } else if text.contains(['*', '?', '[']) && is_name(text, "*?[]^!") {
            let pattern = Pattern::new(&text.to_ascii_lowercase().replace("[^", "[!"));
            pattern.map(Self::Wildcard).map_err(|_| unsupported())
        // The resolver would read a mistyped address such as 10.0.1 as 10.0.0.1.
        } else if has_letters(text) && is_name(text, "") {
            Ok(Self::Host(Arc::new(HostName::new(text))))
        } else {
            Err(unsupported())
        }
    }

    /// Whether only a client's [names](super::PeerNames) can tell that it matches.
    pub(super) fn needs_names(&self) -> bool {
        match self {
            Self::Host(host) => !host.is_settled(),
            Self::Wildcard(pattern) => has_letters(pattern.as_str()),
            Self::Netgroup(_) => true,
            _ => false,
        }
    }

    /// Whether `peer` is in the set, or `None` if the name service has yet to answer.
    pub(crate) fn contains(&self, peer: &Peer) -> Option<bool> {
        let (address, names) = (peer.address.ip(), peer.names.as_deref());
        Some(match self {
            Self::Address(own) => *own == address,
            Self::Host(host) => {
                let mut later = names.iter().flat_map(|names| &names.hosts);
                match later.find(|(it, _)| Arc::ptr_eq(it, host)) {
                    Some(&(_, is_its)) => is_its,
                    None => host.addresses()?.contains(&address),
                }
            }
            Self::Network(network) => network.contains(&address),
            Self::Wildcard(pattern) if has_letters(pattern.as_str()) => {
                let host = names?.host.as_ref()?;
                host.as_ref().is_some_and(|host| pattern.matches(host))
            }
            // `10.0.0.*` must not admit a host that calls itself 10.0.0.example.com.
            Self::Wildcard(pattern) => pattern.matches(&address.to_string()),
            Self::Netgroup(group) => names?.netgroups.iter().find(|it| it.0 == *group)?.1,
            Self::Everyone => true,
            Self::Scoped(clients, interface) => {
                clients.contains(peer)? && is_on(interface, peer.address)?
            }
        })
    }

    /// Whether some client is known to be in both sets.
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        let has_part_of = |one: &Self, other: &Self| {
            let samples = match other {
                Self::Address(address) => &[*address][..],
                Self::Network(network) => &[network.network()],
                Self::Host(host) => host.addresses().unwrap_or_default(),
                _ => &[],
            };
            let has = |&address| one.contains(&SocketAddr::new(address, 0).into()) == Some(true);
            *one == Self::Everyone || samples.iter().any(has)
        };
        self == other || has_part_of(self, other) || has_part_of(other, self)
    }

    /// Of several matching rules the lowest wins.
    pub(super) fn precedence(&self) -> u8 {
        match self {
            Self::Address(_) | Self::Host(_) => 0,
            Self::Network(_) => 1,
            Self::Wildcard(_) => 2,
            Self::Netgroup(_) => 3,
            Self::Everyone => 4,
            Self::Scoped(clients, _) => clients.precedence(),
        }
    }
}

impl fmt::Display for Clients {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(address) => address.fmt(f),
            Self::Host(host) => host.name().fmt(f),
            Self::Network(network) => network.fmt(f),
            Self::Wildcard(pattern) => pattern.fmt(f),
            Self::Netgroup(group) => write!(f, "@{group}"),
            Self::Everyone => "*".fmt(f),
            Self::Scoped(clients, interface) => match &**clients {
                Self::Network(it) => write!(f, "{}%{interface}/{}", it.addr(), it.prefix_len()),
                address => write!(f, "{address}%{interface}"),
            },
        }
    }
}

fn has_letters(text: &str) -> bool {
    text.chars().any(|c| c.is_ascii_alphabetic())
}

/// Whether `text` is not empty, and has only the characters of a host name and those in `also`.
fn is_word(text: &str, also: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c) || also.contains(c);
    !text.is_empty() && text.chars().all(is_allowed)
}

fn without_brackets(text: &str) -> &str {
    let bare = text.strip_prefix('[').and_then(|t| t.strip_suffix(']'));
    bare.unwrap_or(text)
}

/// Reads `address%interface`, which a prefix length may follow (RFC 4007 section 11.7).
fn scoped(text: &str) -> Option<Clients> {
    let mut parts = text.splitn(2, '/');
    let (base, interface) = without_brackets(parts.next()?).split_once('%')?;
    let address: Ipv6Addr = base.parse().ok()?;
    let clients = match parts.next() {
        Some(mask) => Clients::Network(network(base, mask)?),
        None => Clients::Address(address.into()),
    };
    (address.is_unicast_link_local() && is_word(interface, ""))
        .then(|| Clients::Scoped(clients.into(), interface.into()))
}

/// The kernel is asked each time, since an interface can come late, or again with another index.
fn is_on(interface: &str, peer: SocketAddr) -> Option<bool> {
    let SocketAddr::V6(peer) = peer else {
        return Some(false);
    };
    match interface.parse().or_else(|_| if_nametoindex(interface)) {
        Ok(index) => Some(index != 0 && index == peer.scope_id()),
        Err(Errno::ENODEV) => Some(false),
        Err(_) => None,
    }
}

fn network(base: &str, mask: &str) -> Option<IpNet> {
    let base: IpAddr = without_brackets(base).parse().ok()?;
    match mask.parse::<IpAddr>() {
        Ok(mask) if mask.is_ipv4() == base.is_ipv4() => IpNet::with_netmask(base, mask).ok(),
        Ok(_) => None,
        Err(_) => IpNet::new(base, mask.parse().ok()?).ok(),
    }
}
