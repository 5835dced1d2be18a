//! Where a request comes from, and what the name service says of that address.

use super::{Flavor, HostName, Transport};
use std::net::SocketAddr;
use std::sync::Arc;

#[derive(Clone, Debug)]
pub struct Peer {
    /// A link-local address keeps its scope.
    pub address: SocketAddr,
    /// Needed only if a rule goes by name.
    pub names: Option<Arc<PeerNames>>,
    pub flavor: Flavor,
    pub transport: Transport,
}

impl From<SocketAddr> for Peer {
    fn from(mut address: SocketAddr) -> Self {
        address.set_ip(address.ip().to_canonical());
        Self {
            address,
            names: None,
            flavor: Flavor::Sys,
            transport: Transport::Plain,
        }
    }
}

/// The last answers about one address. A missing entry has never been answered.
#[derive(Clone, Debug, Default)]
pub struct PeerNames {
    /// In lower case. `Some(None)` if the address has no name.
    pub host: Option<Option<String>>,
    /// Whether it is in each netgroup.
    pub netgroups: Vec<(String, bool)>,
    /// Whether it belongs to each host name that was not found when the table was read.
    pub hosts: Vec<(Arc<HostName>, bool)>,
    /// The generation of the table, if these answers are all that its rules need.
    pub complete_for: Option<u64>,
}
