//! The record of a planned stop, and the token that makes it count.
//!
//! A stop writes the record, and then its length and checksum as a token among the client records.
//! A start trusts only the record that matches the token, and removes the token before it grants
//! anything. So a record is used once, even if it is put back. The client records are valid without
//! it, and so no failure here is worse than a crash.

use std::fmt::Display;

use super::{RecordChange, RecordStore};

fn token_of(record: &[u8]) -> Vec<u8> {
    let (length, checksum) = (record.len() as u64, crc32fast::hash(record));
    [&length.to_be_bytes()[..], &checksum.to_be_bytes()].concat()
}

/// Call it when the client records are up to date, and no more will be granted.
pub fn write(store: &dyn RecordStore, record: &[u8]) {
    let token = RecordChange::StopToken(Some(token_of(record)));
    match (store.write_planned_stop(record)).and_then(|()| store.apply(&[token])) {
        Ok(()) => tracing::info!("recorded the planned stop in {} bytes", record.len()),
        Err(error) => {
            report_unwritten(error);
            remove(store);
        }
    }
}

/// Logs the reason if there is no record that matches `token`.
pub fn read(store: &dyn RecordStore, token: &[u8]) -> Option<Vec<u8>> {
    let length = token.first_chunk().map_or(0, |it| u64::from_be_bytes(*it));
    // One more byte shows a record that has grown.
    match store.read_planned_stop(length.saturating_add(1)) {
        Ok(record) if token_of(&record) == token => return Some(record),
        Ok(_) => report_unusable("it is damaged, cut off, or from another stop"),
        Err(error) => report_unusable(error),
    }
    None
}

pub(super) fn remove(store: &dyn RecordStore) {
    if let Err(error) = store.remove_planned_stop() {
        tracing::warn!("cannot free the space of the record of a planned stop: {error}");
    }
}

pub fn report_unwritten(cause: impl Display) {
    tracing::warn!(
        "cannot record the planned stop, so the next start treats it as a crash: {cause}"
    );
}

pub(super) fn report_unusable(cause: impl Display) {
    tracing::warn!(
        "ignoring the record of the planned stop, and recovering as from a crash: {cause}"
    );
}
