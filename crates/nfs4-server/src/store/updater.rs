//! Keeping the store up to date, and serving the clients on record while that fails.
//!
//! A client can reclaim its state whatever holdings are stored, if the next start ignores them. So
//! when they cannot be written, the store's [`Marker`](super::Marker) is removed, and that start
//! takes every client to hold anything. The change waits in a backlog, and the marker returns once
//! that is written.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use super::{RecordChange, RecordStore, StoreError, StoredClient, record_format};

pub(crate) struct Updater {
    store: Box<dyn RecordStore>,
    /// The clients that are certainly in the store, by their keys.
    principals: HashMap<(bool, Vec<u8>), Vec<u8>>,
    /// The last deferred change of each key.
    backlog: BTreeMap<Vec<u8>, RecordChange>,
    /// Whether the marker may be missing.
    is_behind: bool,
}

fn key_of(client: &StoredClient) -> (bool, Vec<u8>) {
    (client.sessions, client.name.clone())
}

impl Updater {
    pub(super) fn new(store: Box<dyn RecordStore>, clients: &[StoredClient]) -> Self {
        let principals = clients.iter().map(|it| (key_of(it), it.principal.clone()));
        Self {
            principals: principals.collect(),
            backlog: BTreeMap::new(),
            is_behind: store.marker().is_some_and(|it| !it.exists()),
            store,
        }
    }

    pub(super) fn store(&self) -> &dyn RecordStore {
        &*self.store
    }

    pub(super) fn is_behind(&self) -> bool {
        self.is_behind
    }

    pub(super) fn is_on_record(&self, client: &StoredClient) -> bool {
        self.principals.get(&key_of(client)) == Some(&client.principal)
    }

    /// Writes the backlog, and then `changes`.
    pub(super) fn apply(&mut self, changes: &[RecordChange]) -> Result<(), StoreError> {
        let all: Cow<[_]> = match self.backlog.is_empty() {
            true => changes.into(),
            false => self.backlog.values().chain(changes).cloned().collect(),
        };
        let outcome = match all.is_empty() {
            true => Ok(()),
            false => self.store.apply(&all),
        };
        changes.iter().for_each(|it| self.note(it, outcome.is_ok()));
        outcome?;
        self.backlog.clear();
        if let Some(marker) = self.store.marker().filter(|_| self.is_behind) {
            self.is_behind = marker.create().is_err();
        }
        Ok(())
    }

    /// A change that has failed may have been applied all the same.
    fn note(&mut self, change: &RecordChange, has_succeeded: bool) {
        match change {
            RecordChange::Insert(client) if self.is_on_record(client) => {}
            RecordChange::Insert(client) if has_succeeded => {
                (self.principals).insert(key_of(client), client.principal.clone());
            }
            RecordChange::Insert(StoredClient { sessions, name, .. })
            | RecordChange::Remove { sessions, name } => {
                self.principals.remove(&(*sessions, name.clone()));
            }
            _ => {}
        }
    }

    /// Makes it safe to go on without these changes, which add and remove no client. Says whether
    /// that has worked.
    pub(super) fn defer(&mut self, changes: impl IntoIterator<Item = RecordChange>) -> bool {
        let Some(marker) = self.store.marker() else {
            return false;
        };
        self.is_behind = true;
        let is_safe = marker.remove().is_ok();
        if is_safe {
            let keyed = |change| (record_format::encode(&change).0, change);
            self.backlog.extend(changes.into_iter().map(keyed));
        }
        is_safe
    }
}
