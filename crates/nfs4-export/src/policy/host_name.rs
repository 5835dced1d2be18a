//! Host names in rules, and the last addresses that each was known to have.

use super::{NoAnswer, name_service};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

/// A host name, with its addresses when the table was read.
#[derive(Debug, Default)]
pub struct HostName {
    /// In lower case.
    name: String,
    addresses: Option<Vec<IpAddr>>,
    /// Whether the name was found when the table was read. If not, it is looked up again while the
    /// table is in force.
    is_settled: bool,
    /// Shared with the tables before and after.
    last_answer: Arc<Mutex<Option<Vec<IpAddr>>>>,
}

impl PartialEq for HostName {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for HostName {}

impl HostName {
    pub(crate) fn new(name: &str) -> Self {
        Self {
            name: name.to_ascii_lowercase(),
            ..Self::default()
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn is_settled(&self) -> bool {
        self.is_settled
    }

    pub(super) fn addresses(&self) -> Option<&[IpAddr]> {
        self.addresses.as_deref()
    }

    pub(super) fn last_answer(&self) -> Option<Vec<IpAddr>> {
        self.last_answer.lock().clone()
    }

    /// Renews the last answer. It waits for the name service.
    pub(crate) fn ask(&self) -> Result<(), NoAnswer> {
        let mut found = name_service::addresses(&self.name, None)?;
        // glibc hides the failure of one family's query if the other's succeeds.
        let before = self.last_answer().unwrap_or_default();
        let is_lost = |old: &IpAddr| found.iter().all(|new| new.is_ipv4() != old.is_ipv4());
        if let Some(lost) = before.into_iter().find(is_lost) {
            found.extend(name_service::addresses(&self.name, Some(lost))?);
        }
        *self.last_answer.lock() = Some(found);
        Ok(())
    }
}

#[derive(Debug, thiserror::Error)]
pub enum HostError {
    #[error("cannot find the address of `{0}`: there is no such host")]
    NoSuchName(String),
    #[error("{0}; its last addresses stay in force")]
    Outdated(NoAnswer),
    #[error("{0}; clients whose access depends on it wait until there is one")]
    Unknown(NoAnswer),
}

/// The host names of the tables so far. It outlives a reload, so that their last answers do.
#[derive(Debug, Default)]
pub struct KnownHosts {
    earlier: HashMap<String, Arc<HostName>>,
    current: HashMap<String, Arc<HostName>>,
}

impl KnownHosts {
    /// Has each name looked up anew, once.
    pub fn begin_table(&mut self) {
        self.earlier.extend(self.current.drain());
    }

    /// A name of the last table for which the name service has never answered.
    pub fn unanswered(&self) -> Option<&str> {
        let mut hosts = self.current.values();
        Some(&hosts.find(|host| host.addresses.is_none())?.name)
    }

    /// Replaces `host` with what is known of it now. It waits for the name service.
    pub fn look_up(&mut self, host: &mut Arc<HostName>) -> Result<(), HostError> {
        if let Some(known) = self.current.get(&host.name) {
            *host = Arc::clone(known);
            return Ok(());
        }
        let earlier = self.earlier.remove(&host.name);
        let earlier = earlier.unwrap_or_else(|| Arc::clone(host));
        let (asked, addresses) = (earlier.ask(), earlier.last_answer());
        let outcome = match (asked, addresses.as_deref()) {
            (Ok(()), Some([_, ..])) => Ok(()),
            (Ok(()), _) => Err(HostError::NoSuchName(host.name.clone())),
            (Err(cause), Some(_)) => Err(HostError::Outdated(cause)),
            (Err(cause), None) => Err(HostError::Unknown(cause)),
        };
        *host = Arc::new(HostName {
            name: host.name.clone(),
            addresses,
            is_settled: outcome.is_ok(),
            last_answer: Arc::clone(&earlier.last_answer),
        });
        self.current.insert(host.name.clone(), Arc::clone(host));
        outcome
    }
}
