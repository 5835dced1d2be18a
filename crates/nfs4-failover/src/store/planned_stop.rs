//! The record of a planned stop, as numbered chunks under the group's prefix.

use etcd_client::{DeleteOptions, TxnOp};

use super::records::{self, TRANSACTION_BYTES};
use crate::election::LeaderWriter;
use crate::error::GroupError;
use crate::etcd::{Group, keys};

const CHUNKS_PER_PAGE: i64 = 8;

/// Before 3.6, etcd does not tell its quota.
const DEFAULT_QUOTA: i64 = 2 << 30;

/// The most that is written if etcd does not tell its size. Some versions tell only their root user.
const MOST_UNCHECKED_BYTES: usize = 1 << 20;

pub(super) async fn write(writer: &mut LeaderWriter, record: &[u8]) -> Result<(), GroupError> {
    let group = writer.group().clone();
    require_room(&group, record.len()).await?;
    let count = record.len().div_ceil(TRANSACTION_BYTES);
    let mut surplus = Some(delete_from(&group, count));
    for (number, chunk) in record.chunks(TRANSACTION_BYTES).enumerate() {
        let put = TxnOp::put(chunk_key(&group, number), chunk, None);
        writer
            .write([put].into_iter().chain(surplus.take()).collect())
            .await?;
    }
    match surplus {
        Some(all) => writer.write(vec![all]).await,
        None => Ok(()),
    }
}

pub(super) async fn read(group: &Group) -> Result<Vec<u8>, GroupError> {
    let chunks = records::read(group, keys::PLANNED_STOP, CHUNKS_PER_PAGE).await?;
    let mut record = Vec::with_capacity(chunks.iter().map(|(_, chunk)| chunk.len()).sum());
    chunks
        .into_iter()
        .for_each(|(_, chunk)| record.extend(chunk));
    Ok(record)
}

pub(super) async fn remove(writer: &mut LeaderWriter) -> Result<(), GroupError> {
    let all = DeleteOptions::new().with_prefix();
    let delete = TxnOp::delete(writer.group().key(keys::PLANNED_STOP), Some(all));
    writer.write(vec![delete]).await
}

/// Deleted chunks stay in etcd's history until it is compacted. An etcd that reaches its quota
/// refuses all writes, and so every election, until an administrator steps in.
async fn require_room(group: &Group, bytes: usize) -> Result<(), GroupError> {
    let status = group.request(|mut client| async move { client.status().await });
    match status.await {
        Ok(it) if has_room(it.raft_used_db_size(), it.db_size_quota(), bytes) => Ok(()),
        Ok(_) => Err(GroupError::NoRoom(bytes)),
        Err(GroupError::Refused(_)) if bytes <= MOST_UNCHECKED_BYTES => Ok(()),
        Err(GroupError::Refused(cause)) => Err(GroupError::UnknownRoom(bytes, cause)),
        Err(error) => Err(error),
    }
}

/// A `quota` of 0 is unknown, and a negative one is no limit.
fn has_room(in_use: i64, quota: i64, bytes: usize) -> bool {
    let quota = if quota == 0 { DEFAULT_QUOTA } else { quota };
    quota < 0 || in_use.saturating_add_unsigned(bytes as u64) <= quota / 2
}

/// The width is fixed, because etcd orders keys as bytes.
fn chunk_key(group: &Group, number: usize) -> String {
    format!("{}{number:08x}", group.key(keys::PLANNED_STOP))
}

fn delete_from(group: &Group, number: usize) -> TxnOp {
    let end = records::end_of(group.key(keys::PLANNED_STOP).as_bytes());
    TxnOp::delete(
        chunk_key(group, number),
        Some(DeleteOptions::new().with_range(end)),
    )
}

#[cfg(test)]
mod tests {
    use super::has_room;

    #[test]
    fn a_record_may_fill_half_of_the_quota() {
        assert!(has_room(400, 1000, 100));
        assert!(!has_room(400, 1000, 101));
        assert!(has_room(900 << 20, 0, 50 << 20));
        assert!(!has_room(1000 << 20, 0, 50 << 20));
        assert!(has_room(5 << 30, -1, 50 << 20));
    }
}
