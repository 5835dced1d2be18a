//! The records as keys and values, for any key-value store. Numbers are big-endian.
//!
//! | Key | Value |
//! |---|---|
//! | `format` | 1, in four bytes |
//! | `lease` | Nanoseconds, in eight bytes |
//! | `client/0/NAME`, or with sessions `client/1/NAME` | The principal |
//! | `holdings/0/NAME` or `holdings/1/NAME`, optional | One byte: 1 for locks, 2 for deny modes, 4 for read and 8 for write delegations |

use std::time::Duration;

use super::{RecordChange, Recorded, StoredClient};

const FORMAT: u32 = 1;
const FORMAT_KEY: &[u8] = b"format";
const LEASE_KEY: &[u8] = b"lease";
const CLIENT: &[u8] = b"client/";
const HOLDINGS: &[u8] = b"holdings/";

/// A key and its value.
pub type Entry = (Vec<u8>, Vec<u8>);

#[derive(Debug, PartialEq, Eq)]
pub enum Undecodable {
    Damaged,
    Newer,
}

/// The only entry of a new store.
pub fn first_entry() -> Entry {
    (FORMAT_KEY.into(), FORMAT.to_be_bytes().into())
}

/// A key and its new value, or `None` to remove it.
pub fn encode(change: &RecordChange) -> (Vec<u8>, Option<Vec<u8>>) {
    match change {
        RecordChange::Insert(client) => {
            let key = key_of(CLIENT, client.sessions, &client.name);
            (key, Some(client.principal.clone()))
        }
        RecordChange::Remove { sessions, name } => (key_of(CLIENT, *sessions, name), None),
        RecordChange::Holdings {
            sessions,
            name,
            bits,
        } => (key_of(HOLDINGS, *sessions, name), bits.map(|it| vec![it])),
        RecordChange::Lease(lease) => {
            let nanoseconds = u64::try_from(lease.as_nanos()).unwrap_or(u64::MAX);
            (LEASE_KEY.into(), Some(nanoseconds.to_be_bytes().into()))
        }
    }
}

/// Takes all entries of a store, ordered by key.
pub fn decode(entries: &[Entry]) -> Result<Recorded, Undecodable> {
    let format = entries.iter().find(|(key, _)| key == FORMAT_KEY);
    let (_, format) = format.ok_or(Undecodable::Damaged)?;
    match u32::from_be_bytes(fixed(format)?) {
        0 => return Err(Undecodable::Damaged),
        FORMAT => {}
        _ => return Err(Undecodable::Newer),
    }
    let mut recorded = Recorded::default();
    for (key, value) in entries {
        if key == LEASE_KEY {
            recorded.lease = Some(Duration::from_nanos(u64::from_be_bytes(fixed(value)?)));
        } else if let Some(client) = client_in(HOLDINGS, key) {
            let [bits] = fixed(value)?;
            recorded.holdings.insert(client, bits);
        } else if let Some((sessions, name)) = client_in(CLIENT, key) {
            let client = StoredClient::new(sessions, name, value.clone());
            recorded.clients.push(client);
        } else if key != FORMAT_KEY {
            return Err(Undecodable::Damaged);
        }
    }
    Ok(recorded)
}

fn key_of(prefix: &[u8], sessions: bool, name: &[u8]) -> Vec<u8> {
    [prefix, if sessions { b"1/" } else { b"0/" }, name].concat()
}

/// The inverse of [`key_of`].
fn client_in(prefix: &[u8], key: &[u8]) -> Option<(bool, Vec<u8>)> {
    match key.strip_prefix(prefix)? {
        [digit @ (b'0' | b'1'), b'/', name @ ..] => Some((*digit == b'1', name.into())),
        _ => None,
    }
}

fn fixed<const N: usize>(value: &[u8]) -> Result<[u8; N], Undecodable> {
    value.try_into().map_err(|_| Undecodable::Damaged)
}
