//! The limits that an administrator has set at run time, and their file in the state directory.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::IpAddr;

use nfs4_export::policy::{Rate, Unit};
use serde::{Deserialize, Serialize};

pub(super) const FILE: &str = "rate-limits";
const VERSION: u32 = 1;

/// Whose requests a limit covers.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Subject {
    User(u32),
    Client(IpAddr),
    /// The export's real path.
    Export(OsString),
}

/// A new limit on each unit that is named. `None` ends the limit.
pub(crate) type Change = (Unit, Option<Rate>);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Table {
    users: BTreeMap<u32, Rates>,
    clients: BTreeMap<IpAddr, Rates>,
    exports: BTreeMap<OsString, Rates>,
}

/// By unit.
pub(crate) type Rates = [Option<Rate>; 2];

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    limits: Vec<StoredLimit>,
}

#[derive(Serialize, Deserialize)]
struct StoredLimit {
    subject: Subject,
    bytes: Option<u64>,
    operations: Option<u64>,
}

impl Table {
    pub(super) fn is_empty(&self) -> bool {
        self.users.is_empty() && self.clients.is_empty() && self.exports.is_empty()
    }

    pub(super) fn of_user(&self, uid: u32, unit: Unit) -> Option<Rate> {
        self.users.get(&uid)?[unit as usize]
    }

    pub(super) fn of_client(&self, address: IpAddr, unit: Unit) -> Option<Rate> {
        self.clients.get(&address)?[unit as usize]
    }

    pub(super) fn of_export(&self, path: &std::ffi::OsStr, unit: Unit) -> Option<Rate> {
        self.exports.get(path)?[unit as usize]
    }

    pub(super) fn change(&mut self, subject: Subject, changes: &[Change]) {
        fn change<K: Ord + Clone>(map: &mut BTreeMap<K, Rates>, key: K, changes: &[Change]) {
            let rates = map.entry(key.clone()).or_default();
            for &(unit, rate) in changes {
                rates[unit as usize] = rate;
            }
            if *rates == Rates::default() {
                map.remove(&key);
            }
        }
        match subject {
            Subject::User(uid) => change(&mut self.users, uid, changes),
            Subject::Client(address) => change(&mut self.clients, address, changes),
            Subject::Export(path) => change(&mut self.exports, path, changes),
        }
    }

    pub(crate) fn limits(&self) -> impl Iterator<Item = (Subject, Rates)> {
        let users = self
            .users
            .iter()
            .map(|(uid, it)| (Subject::User(*uid), *it));
        let clients = self
            .clients
            .iter()
            .map(|(address, it)| (Subject::Client(*address), *it));
        let exports = self
            .exports
            .iter()
            .map(|(path, it)| (Subject::Export(path.clone()), *it));
        users.chain(clients).chain(exports)
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let limits = self.limits().map(|(subject, rates)| {
            let [bytes, operations] = rates.map(|it| it.map(Rate::per_second));
            StoredLimit {
                subject,
                bytes,
                operations,
            }
        });
        let stored = Stored {
            version: VERSION,
            limits: limits.collect(),
        };
        serde_json::to_vec(&stored).expect("it has only numbers and text")
    }

    pub(super) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let stored: Stored = serde_json::from_slice(bytes).ok()?;
        let mut table = Self::default();
        for limit in stored.limits {
            let change = |unit, number: Option<u64>| {
                Some((unit, number.map(|it| Rate::new(unit, it)).transpose().ok()?))
            };
            let changes = [
                change(Unit::Bytes, limit.bytes)?,
                change(Unit::Operations, limit.operations)?,
            ];
            table.change(limit.subject, &changes);
        }
        (stored.version == VERSION).then_some(table)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_of_the_file_is_read_and_written() {
        let file = br#"{"version":1,"limits":[{"subject":{"user":1000},"bytes":10485760,"operations":null},{"subject":{"client":"10.0.0.7"},"bytes":null,"operations":50},{"subject":{"export":{"Unix":[47,97]}},"bytes":16384,"operations":1}]}"#;
        let table = Table::from_bytes(file).unwrap();
        let rates = [
            table.of_user(1000, Unit::Bytes),
            table.of_client([10, 0, 0, 7].into(), Unit::Operations),
            table.of_export("/a".as_ref(), Unit::Bytes),
        ];
        assert_eq!(
            rates.map(|it| it.unwrap().per_second()),
            [10 << 20, 50, 16384]
        );
        assert_eq!(table.to_bytes(), file);
        assert_eq!(Table::from_bytes(br#"{"version":2,"limits":[]}"#), None);
    }
}
