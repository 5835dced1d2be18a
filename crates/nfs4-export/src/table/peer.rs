//! Where a request comes from, and what the name service says of that address.

use super::{Flavor, Transport};
use crate::sys;
use dns_lookup::LookupErrorKind;
use std::ffi::CString;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;

#[derive(Clone, Debug)]
pub struct Peer {
    pub address: SocketAddr,
    /// Needed only if a rule goes by name.
    pub names: Option<Arc<Names>>,
    pub flavor: Flavor,
    pub transport: Transport,
}

impl From<SocketAddr> for Peer {
    fn from(address: SocketAddr) -> Self {
        Self {
            address: SocketAddr::new(address.ip().to_canonical(), address.port()),
            names: None,
            flavor: Flavor::Sys,
            transport: Transport::Plain,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Names {
    /// In lower case.
    pub host: Option<String>,
    pub netgroups: Vec<String>,
}

impl Names {
    /// Finds the name of an address, and which of `netgroups` it is in. It waits for the name
    /// service, and gives `None` if that does not answer.
    pub fn look_up(address: IpAddr, netgroups: &[String]) -> Option<Self> {
        // Whoever owns an address chooses its reverse name, so the name has to lead back.
        let leads_back = |name: &str| {
            let found = (name, 0).to_socket_addrs();
            found.is_ok_and(|mut found| found.any(|it| it.ip().to_canonical() == address))
        };
        let host = match dns_lookup::getnameinfo(&(address, 0).into(), libc::NI_NAMEREQD) {
            Ok((name, _)) => Some(name.to_ascii_lowercase()).filter(|name| leads_back(name)),
            Err(error) if matches!(error.kind(), LookupErrorKind::Again) => return None,
            Err(_) => None,
        };

        let short = host
            .as_ref()
            .and_then(|name| name.split_once('.'))
            .map(|(short, _)| short);
        let short = short.filter(|short| !netgroups.is_empty() && leads_back(short));
        let literal = address.to_string();
        let spellings = [host.as_deref(), short, Some(&literal)];
        let is_member = |netgroup: &&String| {
            let mut hosts = spellings
                .iter()
                .flatten()
                .filter_map(|&name| CString::new(name).ok());
            CString::new(netgroup.as_str())
                .is_ok_and(|group| hosts.any(|host| sys::is_in_netgroup(&group, &host)))
        };
        let netgroups = netgroups.iter().filter(is_member).cloned().collect();
        Some(Self { host, netgroups })
    }
}
