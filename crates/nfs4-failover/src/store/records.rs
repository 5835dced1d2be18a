//! The records as keys under the group's prefix.

use std::collections::BTreeMap;

use etcd_client::{GetOptions, TxnOp};
use nfs4_server::store::record_format::{self, Entry, Undecodable};
use nfs4_server::store::{RecordChange, RecordStore, Recorded, StoreError};
use parking_lot::Mutex;
use tokio::runtime::Runtime;

use crate::election::{LeaderWriter, MAX_OPERATIONS};
use crate::error::GroupError;
use crate::etcd::{Group, keys};

const PAGE: i64 = 1000;

/// Even, so that a client's record and its holdings stay in one transaction. With names of 1 KiB, a
/// transaction is well within etcd's limit of 1.5 MiB.
const CHANGES_PER_TRANSACTION: usize = MAX_OPERATIONS / 2 * 2;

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
        let entries = self.runtime.block_on(read(&group))?;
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
}

/// The pages are consistent with each other, because the reader is the only writer.
async fn read(group: &Group) -> Result<Vec<Entry>, GroupError> {
    let prefix = group.key(keys::RECORDS).into_bytes();
    let mut end = prefix.clone();
    *end.last_mut().expect("it ends in a slash") += 1;
    let options = GetOptions::new().with_range(end).with_limit(PAGE);
    let (mut entries, mut from) = (Vec::new(), prefix.clone());
    loop {
        let page = group.get(from, Some(options.clone())).await?;
        let found = page.kvs().iter();
        entries.extend(found.map(|it| (it.key()[prefix.len()..].to_vec(), it.value().to_vec())));
        match page.kvs().last() {
            Some(last) if page.more() => from = [last.key(), b"\0"].concat(),
            _ => return Ok(entries),
        }
    }
}

pub(super) async fn write(
    writer: &mut LeaderWriter,
    changes: impl Iterator<Item = (Vec<u8>, Option<Vec<u8>>)>,
) -> Result<(), GroupError> {
    let prefix = writer.group().key(keys::RECORDS);
    let mut changes = changes.peekable();
    while changes.peek().is_some() {
        // etcd refuses a key that comes twice, so only its last change is kept.
        let batch: BTreeMap<_, _> = (changes.by_ref().take(CHANGES_PER_TRANSACTION))
            .map(|(key, value)| ([prefix.as_bytes(), &key].concat(), value))
            .collect();
        let operations = batch.into_iter().map(|(key, value)| match value {
            Some(value) => TxnOp::put(key, value, None),
            None => TxnOp::delete(key, None),
        });
        writer.write(operations.collect()).await?;
    }
    Ok(())
}
