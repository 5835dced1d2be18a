//! `handles.redb`, with changes that survive the death of the server as soon as they are made.
//!
//! A commit waits for the disk, so changes are first appended to `handles-0.log` or `handles-1.log`,
//! unsynced. When one log is long the other takes over, and the first is committed and emptied.
//! An entry is its length (4 bytes), a checksum (8) of the rest, a sequence number (8), the key, and
//! the value, which is empty for a removal. Numbers are big-endian.

use crate::handle::stable_hash;
use crate::state_dir::RedbTable;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};

const SHARDS: usize = 64;
const ENTRIES_PER_LOG: u64 = 8192;
/// How many changes a shard keeps if they cannot be committed.
const MAX_UNCOMMITTED: usize = 8192;

/// A letter for the kind of value, the file system's identity, and a number.
pub(crate) type Key = [u8; 17];

pub(crate) fn key(kind: u8, file_system: u64, number: u64) -> Key {
    let mut key = [kind; 17];
    key[1..9].copy_from_slice(&file_system.to_be_bytes());
    key[9..].copy_from_slice(&number.to_be_bytes());
    key
}

pub(crate) struct LoggedStore {
    state_dir: PathBuf,
    store: RedbTable,
    uncommitted: [Mutex<FxHashMap<Key, Vec<u8>>>; SHARDS],
    logs: OnceLock<Option<[File; 2]>>,
    current_log: AtomicUsize,
    next_entry: AtomicU64,
    committing: Mutex<()>,
}

impl LoggedStore {
    pub(crate) fn new(state_dir: &Path) -> Self {
        let consequence = "handles on FUSE and FAT file systems may go stale; deleting it mends it";
        Self {
            state_dir: state_dir.into(),
            store: RedbTable::new(state_dir.join("handles.redb"), "handles-1", consequence),
            uncommitted: std::array::from_fn(|_| Mutex::default()),
            logs: OnceLock::new(),
            current_log: AtomicUsize::new(0),
            next_entry: AtomicU64::new(1),
            committing: Mutex::new(()),
        }
    }

    /// Call it before any other use, with the server's own rights. No later call opens a file.
    pub(crate) fn open(&self) {
        self.logs.get_or_init(|| {
            let logs = self.replay().inspect_err(|error| {
                let path = self.state_dir.display();
                tracing::warn!("cannot use the logs of handles in {path}: {error}");
            });
            logs.ok()
        });
    }

    pub(crate) fn get(&self, key: Key) -> Option<Vec<u8>> {
        let recent = self.shard(key).lock().get(&key).cloned();
        let value = recent.or_else(|| self.store.get(&key));
        value.filter(|value| !value.is_empty())
    }

    /// An empty value removes its key.
    pub(crate) fn put(&self, changes: Vec<(Key, Vec<u8>)>) {
        let (mut entries, mut is_log_full) = (Vec::new(), false);
        for (key, value) in changes {
            let sequence = self.next_entry.fetch_add(1, SeqCst);
            is_log_full |= sequence.is_multiple_of(ENTRIES_PER_LOG);
            let body = [&sequence.to_be_bytes()[..], &key, &value].concat();
            entries.extend((body.len() as u32).to_be_bytes());
            entries.extend(stable_hash(&[&body]).to_be_bytes());
            entries.extend(body);
            // The shard is written before the log, so that a commit covers all of the log that it
            // empties.
            self.shard(key).lock().insert(key, value);
        }
        if let Some(mut log) = self.log(self.current_log.load(SeqCst)) {
            // The next commit makes up for a failure, or reports it.
            let _ = log.write_all(&entries);
        }
        if is_log_full {
            self.commit();
        }
    }

    /// Waits until all changes are on the disk.
    pub(crate) fn commit(&self) {
        let _committing = self.committing.lock();
        let full = self.log(self.current_log.fetch_xor(1, SeqCst));
        self.move_to_store();
        if let Some(full) = full {
            let _ = full.set_len(0);
        }
    }

    /// Spares the next start a repair. The logs have the changes that are not committed.
    pub(crate) fn finish(&self) {
        self.store.finish();
    }

    fn move_to_store(&self) {
        let shards = self.uncommitted.iter();
        let changes: Vec<_> = shards.flat_map(|shard| shard.lock().clone()).collect();
        let unless_removed = |value| Some(value).filter(|it: &&Vec<u8>| !it.is_empty());
        let updates = changes.iter().map(|(key, it)| (key, unless_removed(it)));
        let is_stored = self.store.apply(updates, |_| ());
        for (key, value) in &changes {
            let mut shard = self.shard(*key).lock();
            if (is_stored || shard.len() > MAX_UNCOMMITTED) && shard.get(key) == Some(value) {
                shard.remove(key);
            }
        }
    }

    fn replay(&self) -> io::Result<[File; 2]> {
        let mut entries = Vec::new();
        let mut read = |name| {
            let mut log = File::options()
                .read(true)
                .append(true)
                .create(true)
                .mode(0o600)
                .open(self.state_dir.join(name))?;
            let mut bytes = Vec::new();
            log.read_to_end(&mut bytes)?;
            let mut rest = &bytes[..];
            entries.extend(std::iter::from_fn(|| next_entry(&mut rest)));
            io::Result::Ok(log)
        };
        let logs = [read("handles-0.log"), read("handles-1.log")];
        entries.sort_unstable();
        for (_, key, value) in entries {
            self.shard(key).lock().insert(key, value);
        }
        self.move_to_store();
        let [first, second] = logs;
        let logs = [first?, second?];
        logs.iter().try_for_each(|log| log.set_len(0))?;
        Ok(logs)
    }

    fn log(&self, index: usize) -> Option<&File> {
        Some(&self.logs.get()?.as_ref()?[index])
    }

    fn shard(&self, key: Key) -> &Mutex<FxHashMap<Key, Vec<u8>>> {
        &self.uncommitted[usize::from(key[16]) % SHARDS]
    }
}

/// Stops at an entry that a crash has torn.
fn next_entry(log: &mut &[u8]) -> Option<(u64, Key, Vec<u8>)> {
    let (length, rest) = log.split_first_chunk()?;
    let (checksum, rest) = rest.split_first_chunk()?;
    let (body, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
    *log = rest;
    let (sequence, change) = body.split_first_chunk()?;
    let (key, value) = change.split_first_chunk()?;
    (stable_hash(&[body]) == u64::from_be_bytes(*checksum))
        .then(|| (u64::from_be_bytes(*sequence), *key, value.to_vec()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(home: &Path) -> LoggedStore {
        let store = LoggedStore::new(home);
        store.open();
        store
    }

    #[test]
    fn the_last_change_of_each_key_survives_without_a_commit_and_despite_a_torn_entry() {
        let home = tempfile::tempdir().unwrap();
        let store = open(home.path());
        let changes = ENTRIES_PER_LOG + 100;
        for change in 0..changes {
            let value = change.to_be_bytes().into();
            store.put(vec![(key(b'r', 1, change % 200), value)]);
        }
        store.put(vec![(key(b'r', 1, 0), Vec::new())]);
        store.log(1).unwrap().write_all(&[0, 0, 0, 40, 1]).unwrap();
        drop(store);

        let store = open(home.path());
        assert_eq!(store.get(key(b'r', 1, 0)), None);
        for change in (changes - 200..changes).filter(|change| change % 200 != 0) {
            let value = store.get(key(b'r', 1, change % 200));
            assert_eq!(value, Some(change.to_be_bytes().into()));
        }
    }
}
