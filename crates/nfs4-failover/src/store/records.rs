//! The records as keys under the group's prefix.

use std::collections::BTreeMap;

use etcd_client::{GetOptions, KeyValue, TxnOp};
use nfs4_server::store::record_format::{self, Entry, Undecodable};
use nfs4_server::store::{RecordChange, RecordStore, Recorded, StoreError};
use parking_lot::Mutex;
use tokio::runtime::Runtime;

use super::planned_stop;
use crate::election::{LeaderWriter, MAX_OPERATIONS};
use crate::error::GroupError;
use crate::etcd::{Group, keys};

/// A value can have 100 KiB.
const PAGE: i64 = 250;

/// A transaction takes no further client once it has this many bytes. That keeps it well within
/// etcd's limit of 1.5 MiB.
pub(super) const TRANSACTION_BYTES: usize = 512 << 10;

/// Changes that are too many for one transaction are made in several, in order. After a failure
/// the store is then as if the call had ended at some earlier change.
#[derive(derive_more::Constructor)]
pub(super) struct EtcdRecords {
    writer: Mutex<LeaderWriter>,
    runtime: Runtime,
}

impl RecordStore for EtcdRecords {
    fn load(&self) -> Result<Recorded, StoreError> {
        let group = self.writer.lock().group().clone();
        let entries = self.runtime.block_on(read(&group, keys::RECORDS, PAGE))?;
        let recorded = record_format::decode(&entries).map_err(|cause| match cause {
            Undecodable::Damaged => GroupError::Damaged(group.key(keys::RECORDS)),
            Undecodable::Newer => GroupError::Newer(group.key(keys::RECORDS)),
        });
        Ok(recorded?)
    }

    fn apply(&self, changes: &[RecordChange]) -> Result<(), StoreError> {
        let mut writer = self.writer.lock();
        let changes = changes.iter().map(record_format::encode);
        Ok(self.runtime.block_on(write(&mut writer, changes))?)
    }

    fn write_planned_stop(&self, record: &[u8]) -> Result<(), StoreError> {
        let mut writer = self.writer.lock();
        Ok((self.runtime).block_on(planned_stop::write(&mut writer, record))?)
    }

    fn read_planned_stop(&self, _limit: u64) -> Result<Vec<u8>, StoreError> {
        let group = self.writer.lock().group().clone();
        Ok(self.runtime.block_on(planned_stop::read(&group))?)
    }

    fn remove_planned_stop(&self) -> Result<(), StoreError> {
        let mut writer = self.writer.lock();
        Ok(self.runtime.block_on(planned_stop::remove(&mut writer))?)
    }
}

/// The entries whose keys start with `prefix`, without that prefix. The pages are consistent with
/// each other, because the reader is the only writer.
pub(super) async fn read(group: &Group, prefix: &str, page: i64) -> Result<Vec<Entry>, GroupError> {
    let prefix = group.key(prefix).into_bytes();
    let options = GetOptions::new()
        .with_range(end_of(&prefix))
        .with_limit(page);
    let (mut entries, mut from) = (Vec::new(), prefix.clone());
    loop {
        let mut page = group.get(from, Some(options.clone())).await?;
        let last = page.kvs().last().filter(|_| page.more());
        let next = last.map(|last| [last.key(), b"\0"].concat());
        let found = page.take_kvs().into_iter().map(KeyValue::into_key_value);
        entries.extend(found.map(|(key, value)| (key[prefix.len()..].to_vec(), value)));
        match next {
            Some(next) => from = next,
            None => return Ok(entries),
        }
    }
}

/// The first key after all that start with `prefix`.
pub(super) fn end_of(prefix: &[u8]) -> Vec<u8> {
    let mut end = prefix.to_vec();
    *end.last_mut().expect("it ends in a slash") += 1;
    end
}

pub(super) async fn write(
    writer: &mut LeaderWriter,
    changes: impl Iterator<Item = (Vec<u8>, Option<Vec<u8>>)>,
) -> Result<(), GroupError> {
    let prefix = writer.group().key(keys::RECORDS);
    let mut changes = changes.peekable();
    while changes.peek().is_some() {
        // etcd refuses a key that comes twice, so only its last change is kept.
        let (mut batch, mut bytes) = (BTreeMap::new(), 0);
        while let Some((key, value)) = changes.next() {
            let next = changes.peek();
            let is_amid_client =
                next.is_some_and(|(it, _)| record_format::are_of_one_client(&key, it));
            bytes += key.len() + value.as_ref().map_or(0, Vec::len);
            batch.insert([prefix.as_bytes(), &key].concat(), value);
            // The next client may add two keys.
            if !is_amid_client && (batch.len() + 2 > MAX_OPERATIONS || bytes >= TRANSACTION_BYTES) {
                break;
            }
        }
        let operations = batch.into_iter().map(|(key, value)| match value {
            Some(value) => TxnOp::put(key, value, None),
            None => TxnOp::delete(key, None),
        });
        writer.write(operations.collect()).await?;
    }
    Ok(())
}
