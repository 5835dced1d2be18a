//! Creating a group in etcd: its identity, which is written once, and its first records.

use etcd_client::{DeleteOptions, TxnOp};
use nfs4_server::store::planned_stop::report_unwritten;
use nfs4_server::store::{Identity, StoredRecords, Unreadable};

use super::{planned_stop, records};
use crate::election::LeaderWriter;
use crate::error::GroupError;
use crate::etcd::{Group, keys};

pub(super) async fn read_identity(group: &Group) -> Result<Option<Identity>, GroupError> {
    let key = group.key(keys::IDENTITY);
    let found = group.get(&*key, None).await?;
    let entry = found.kvs().first();
    let identity = entry.map(|it| Identity::from_text(it.value()));
    identity.transpose().map_err(|cause| match cause {
        Unreadable::Damaged => GroupError::Damaged(key),
        Unreadable::Newer(_) => GroupError::Newer(key),
    })
}

/// The identity is written last, so a group that has one also has all of its records, and an
/// interrupted attempt can be repeated.
pub(super) async fn write_initial_state(
    writer: &mut LeaderWriter,
    identity: &Identity,
    stored: &StoredRecords,
) -> Result<(), GroupError> {
    let group = writer.group().clone();
    let all = DeleteOptions::new().with_prefix();
    let clear = TxnOp::delete(group.key(keys::RECORDS), Some(all));
    writer.write(vec![clear]).await?;
    // A token without its record counts for nothing.
    if let Some(record) = &stored.planned_stop {
        match planned_stop::write(writer, record).await {
            Err(error @ (GroupError::NoRoom(_) | GroupError::UnknownRoom(..))) => {
                report_unwritten(error)
            }
            written => written?,
        }
    }
    let changes = (stored.entries.iter().cloned()).map(|(key, value)| (key, Some(value)));
    records::write(writer, changes).await?;
    let put = TxnOp::put(group.key(keys::IDENTITY), identity.to_text(), None);
    writer.write(vec![put]).await
}
