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
    let key = |sessions, name: &[u8]| [client_prefix(sessions), name].concat();
    match change {
        RecordChange::Insert(client) => (
            key(client.sessions, &client.name),
            Some(client.principal.clone()),
        ),
        RecordChange::Remove { sessions, name } => (key(*sessions, name), None),
        RecordChange::Holdings {
            sessions,
            name,
            bits,
        } => (
            [holdings_prefix(*sessions), name].concat(),
            bits.map(|bits| vec![bits]),
        ),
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
        match &key[..] {
            FORMAT_KEY => {}
            LEASE_KEY => {
                recorded.lease = Some(Duration::from_nanos(u64::from_be_bytes(fixed(value)?)));
            }
            _ => match client_key(key, holdings_prefix) {
                Some(client) => {
                    let [bits] = fixed(value)?;
                    recorded.holdings.insert(client, bits);
                }
                None => recorded.clients.push(decode_client(key, value)?),
            },
        }
    }
    Ok(recorded)
}

fn decode_client(key: &[u8], principal: &[u8]) -> Result<StoredClient, Undecodable> {
    let (sessions, name) = client_key(key, client_prefix).ok_or(Undecodable::Damaged)?;
    Ok(StoredClient {
        sessions,
        name,
        principal: principal.into(),
    })
}

fn client_key(key: &[u8], prefix: fn(bool) -> &'static [u8]) -> Option<(bool, Vec<u8>)> {
    [false, true]
        .into_iter()
        .find_map(|sessions| Some((sessions, key.strip_prefix(prefix(sessions))?.into())))
}

fn holdings_prefix(sessions: bool) -> &'static [u8] {
    if sessions {
        b"holdings/1/"
    } else {
        b"holdings/0/"
    }
}

fn client_prefix(sessions: bool) -> &'static [u8] {
    if sessions { b"client/1/" } else { b"client/0/" }
}

fn fixed<const N: usize>(value: &[u8]) -> Result<[u8; N], Undecodable> {
    value.try_into().map_err(|_| Undecodable::Damaged)
}
