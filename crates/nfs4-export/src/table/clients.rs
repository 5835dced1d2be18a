//! The client part of an export rule.

use super::Peer;
use glob::Pattern;
use ipnet::IpNet;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, ToSocketAddrs};

/// A set of clients. Of several that match, exports(5) prefers the kind that is listed first here.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Clients {
    Address(IpAddr),
    /// Until its addresses are [found](Self::look_up), a client matches by its own name.
    Host {
        name: String,
        addresses: Vec<IpAddr>,
    },
    Network(IpNet),
    Wildcard(Pattern),
    Netgroup(String),
    Everyone,
}

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("`{}` is not a network; write it like 10.0.0.0/24 or fd00::/64", .0.escape_debug())]
    BadNetwork(String),
    #[error("`{}` is not an address, a network, a host name, a wildcard, an @netgroup or `*`", .0.escape_debug())]
    Unsupported(String),
    #[error("cannot find the address of `{0}`: {1}")]
    UnknownHost(String, std::io::Error),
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
        let is_name = |name: &str, also: &str| {
            !name.is_empty()
                && !name.starts_with('-')
                && name
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "-._".contains(c) || also.contains(c))
        };
        if text == "*" {
            Ok(Self::Everyone)
        } else if let Some((address, mask)) = text.split_once('/') {
            network(address, mask)
                .map(Self::Network)
                .ok_or_else(|| ClientError::BadNetwork(text.into()))
        } else if let Some(address) = address(text) {
            Ok(Self::Address(address.to_canonical()))
        } else if let Some(group) = text.strip_prefix('@').filter(|group| is_name(group, "")) {
            Ok(Self::Netgroup(group.into()))
        } else if text.contains(['*', '?', '[']) && is_name(text, "*?[]^!") {
            let pattern = Pattern::new(&text.to_ascii_lowercase().replace("[^", "[!"));
            pattern.map(Self::Wildcard).map_err(|_| unsupported())
        // The resolver would read a mistyped address such as 10.0.1 as 10.0.0.1.
        } else if has_letters(text) && is_name(text, "") {
            Ok(Self::Host {
                name: text.to_ascii_lowercase(),
                addresses: Vec::new(),
            })
        } else {
            Err(unsupported())
        }
    }

    /// Finds the addresses of a host name. It waits for the name service.
    pub fn look_up(&mut self) -> Result<(), ClientError> {
        if let Self::Host { name, addresses } = self {
            let found = (name.as_str(), 0)
                .to_socket_addrs()
                .map_err(|error| ClientError::UnknownHost(name.clone(), error))?;
            *addresses = found.map(|it| it.ip().to_canonical()).collect();
        }
        Ok(())
    }

    /// Whether only a client's [names](super::Names) can tell that it matches.
    pub(crate) fn needs_names(&self) -> bool {
        match self {
            Self::Host { addresses, .. } => addresses.is_empty(),
            Self::Wildcard(pattern) => has_letters(pattern.as_str()),
            Self::Netgroup(_) => true,
            _ => false,
        }
    }

    pub(super) fn contains(&self, peer: &Peer) -> bool {
        let address = peer.address.ip();
        let host = || peer.names.as_ref()?.host.as_ref();
        match self {
            Self::Address(own) => *own == address,
            Self::Host { name, addresses } if addresses.is_empty() => host() == Some(name),
            Self::Host { addresses, .. } => addresses.contains(&address),
            Self::Network(network) => network.contains(&address),
            Self::Wildcard(pattern) if has_letters(pattern.as_str()) => {
                host().is_some_and(|host| pattern.matches(host))
            }
            // `10.0.0.*` must not admit a host that calls itself 10.0.0.example.com.
            Self::Wildcard(pattern) => pattern.matches(&address.to_string()),
            Self::Netgroup(group) => peer
                .names
                .as_ref()
                .is_some_and(|names| names.netgroups.contains(group)),
            Self::Everyone => true,
        }
    }

    /// Of several matching rules the lowest wins.
    pub(super) fn precedence(&self) -> u8 {
        match self {
            Self::Address(_) | Self::Host { .. } => 0,
            Self::Network(_) => 1,
            Self::Wildcard(_) => 2,
            Self::Netgroup(_) => 3,
            Self::Everyone => 4,
        }
    }
}

impl fmt::Display for Clients {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(address) => address.fmt(f),
            Self::Host { name, .. } => name.fmt(f),
            Self::Network(network) => network.fmt(f),
            Self::Wildcard(pattern) => pattern.fmt(f),
            Self::Netgroup(group) => write!(f, "@{group}"),
            Self::Everyone => "*".fmt(f),
        }
    }
}

fn has_letters(text: &str) -> bool {
    text.chars().any(|c| c.is_ascii_alphabetic())
}

fn address(text: &str) -> Option<IpAddr> {
    let bare = text.strip_prefix('[').and_then(|t| t.strip_suffix(']'));
    bare.unwrap_or(text).parse().ok()
}

fn network(base: &str, mask: &str) -> Option<IpNet> {
    let base = address(base)?;
    match mask.parse::<IpAddr>() {
        Ok(mask) if mask.is_ipv4() == base.is_ipv4() => IpNet::with_netmask(base, mask).ok(),
        Ok(_) => None,
        Err(_) => IpNet::new(base, mask.parse().ok()?).ok(),
    }
}
