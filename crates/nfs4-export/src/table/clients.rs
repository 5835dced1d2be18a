//! The client part of an export rule.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, ToSocketAddrs};

use ipnet::IpNet;

/// A set of client addresses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Clients {
    /// Every address of one host.
    Host(Vec<IpAddr>),
    Network(IpNet),
    Everyone,
}

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("`{0}` is not a network; write it like 10.0.0.0/24 or fd00::/64")]
    BadNetwork(String),
    #[error("`{0}` is not an address, a network, a host name or `*`")]
    Unsupported(String),
    #[error("cannot find the address of `{0}`: {1}")]
    UnknownHost(String, std::io::Error),
}

impl Clients {
    pub fn loopback() -> [Self; 2] {
        [
            Self::Network(IpNet::new_assert(Ipv4Addr::new(127, 0, 0, 0).into(), 8)),
            Self::Host(vec![Ipv6Addr::LOCALHOST.into()]),
        ]
    }

    /// Reads an address, a network, `*` or a host name, which is looked up now.
    pub fn resolve(text: &str) -> Result<Self, ClientError> {
        if text == "*" {
            return Ok(Self::Everyone);
        }
        if let Some((address, mask)) = text.split_once('/') {
            return network(address, mask)
                .map(Self::Network)
                .ok_or_else(|| ClientError::BadNetwork(text.into()));
        }
        if let Some(address) = address(text) {
            return Ok(Self::Host(vec![address.to_canonical()]));
        }
        // The resolver would read a mistyped address such as 10.0.1 as 10.0.0.1.
        let is_name = text.chars().any(|c| c.is_ascii_alphabetic())
            && text
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        if !is_name {
            return Err(ClientError::Unsupported(text.into()));
        }
        let found = (text, 0)
            .to_socket_addrs()
            .map_err(|error| ClientError::UnknownHost(text.into(), error))?;
        Ok(Self::Host(found.map(|a| a.ip().to_canonical()).collect()))
    }

    pub(super) fn contains(&self, address: IpAddr) -> bool {
        match self {
            Self::Host(addresses) => addresses.contains(&address),
            Self::Network(network) => network.contains(&address),
            Self::Everyone => true,
        }
    }

    /// Of several matching rules the lowest wins, as in exports(5).
    pub(super) fn precedence(&self) -> u8 {
        match self {
            Self::Host(_) => 0,
            Self::Network(_) => 1,
            Self::Everyone => 2,
        }
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(clients: &str, address: &str) -> bool {
        let clients = Clients::resolve(clients).unwrap();
        clients.contains(address.parse().unwrap())
    }

    #[test]
    fn each_form_matches_its_addresses_only() {
        assert!(matches("fd00::/64", "fd00::9"));
        assert!(!matches("fd00::/64", "fd00:0:0:1::9"));
        assert!(matches("[fd00::1]", "fd00::1"));
        assert!(matches("10.0.0.9/24", "10.0.0.200"));
        assert!(!matches("10.0.0.0/255.255.255.128", "10.0.0.200"));
        assert!(matches("localhost", "127.0.0.1"));
        assert!(!matches("localhost", "10.0.0.1"));
    }

    #[test]
    fn a_mistyped_client_is_refused() {
        for text in [
            "",
            "10.0.1",
            "10.0.0.*",
            "10.0.0.0/33",
            "10.0.0.0/255.0.255.0",
            "a b",
        ] {
            assert!(Clients::resolve(text).is_err(), "{text}");
        }
    }
}
