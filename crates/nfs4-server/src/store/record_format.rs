//! The records as keys and values, for any key-value store. Numbers are big-endian.
//!
//! | Key | Value |
//! |---|---|
//! | `format` | 2, in four bytes |
//! | `lease` | Nanoseconds, in eight bytes |
//! | `client/0/NAME`, or with sessions `client/1/NAME` | The principal |
//! | `holdings/0/NAME` or `holdings/1/NAME`, optional | One byte: 1 for locks, 2 for deny modes, 4 for read and 8 for write delegations; with any other bit, anything anywhere. Then the client record's `details` |
//! | `stop-token`, optional | The length of the record of a planned stop in eight bytes, and its CRC-32 in four |
//!
//! Format 1 has no details and no token, so migrating changes only the number. A program that knows
//! only format 1 must refuse the records: it would grant state, and leave the token in place.

use std::time::Duration;

use super::{RecordChange, Recorded, StoredClient, StoredHoldings};

const FORMAT: u32 = 2;
const FORMAT_KEY: &[u8] = b"format";
const LEASE_KEY: &[u8] = b"lease";
const STOP_TOKEN_KEY: &[u8] = b"stop-token";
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
            holdings,
        } => {
            let value = |it: &StoredHoldings| [&[it.kinds], &it.details[..]].concat();
            let key = key_of(HOLDINGS, *sessions, name);
            (key, holdings.as_ref().map(value))
        }
        RecordChange::Lease(lease) => {
            let nanoseconds = u64::try_from(lease.as_nanos()).unwrap_or(u64::MAX);
            (LEASE_KEY.into(), Some(nanoseconds.to_be_bytes().into()))
        }
        RecordChange::StopToken(token) => (STOP_TOKEN_KEY.into(), token.clone()),
        RecordChange::Migrate => {
            let (key, value) = first_entry();
            (key, Some(value))
        }
    }
}

/// Whether the entry counts only while a store's [`Marker`](super::Marker) exists.
pub(super) fn needs_marker(key: &[u8]) -> bool {
    key.starts_with(HOLDINGS) || key == STOP_TOKEN_KEY
}

/// Whether both keys belong to the record of one client.
pub fn are_of_one_client(first: &[u8], second: &[u8]) -> bool {
    let client = |key| client_in(CLIENT, key).or_else(|| client_in(HOLDINGS, key));
    client(first).is_some_and(|it| client(second) == Some(it))
}

/// Takes all entries of a store, ordered by key.
pub fn decode(entries: &[Entry]) -> Result<Recorded, Undecodable> {
    let format = entries.iter().find(|(key, _)| key == FORMAT_KEY);
    let (_, format) = format.ok_or(Undecodable::Damaged)?;
    let has_old_format = match u32::from_be_bytes(fixed(format)?) {
        0 => return Err(Undecodable::Damaged),
        1 => true,
        FORMAT => false,
        _ => return Err(Undecodable::Newer),
    };
    let mut recorded = Recorded {
        has_old_format,
        ..Recorded::default()
    };
    for (key, value) in entries {
        if key == LEASE_KEY {
            recorded.lease = Some(Duration::from_nanos(u64::from_be_bytes(fixed(value)?)));
        } else if key == STOP_TOKEN_KEY && !has_old_format {
            recorded.stop_token = Some(value.clone());
        } else if let Some(client) = client_in(HOLDINGS, key) {
            let parts = value.split_first();
            let parts = parts.filter(|(_, details)| details.is_empty() || !has_old_format);
            let (&kinds, details) = parts.ok_or(Undecodable::Damaged)?;
            let holdings = StoredHoldings::new(kinds, details.into());
            recorded.holdings.insert(client, holdings);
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
