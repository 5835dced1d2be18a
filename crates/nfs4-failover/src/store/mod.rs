//! The server's store for a failover group: the identity, the client records and the record of a
//! planned stop, in etcd. Start at [`open`]. The only lock is the one that orders the writes of `EtcdRecords`.

mod bootstrap;
mod member_directory;
mod planned_stop;
mod records;

use std::path::Path;

use crate::election::{LeaderWriter, Leadership};
use crate::error::GroupError;
pub use member_directory::{MemberDirectory, Moved};
use nfs4_server::store::{Identity, StateDirectory, Store, StoreError, StoredRecords};
use records::EtcdRecords;

/// Opens the store for the leader's server. The group's first server also creates its identity.
pub(crate) fn open(state_dir: &Path, leadership: Leadership) -> Result<Store, StoreError> {
    let directory = StateDirectory::open_unlocked(state_dir)?;
    // The server's own runtime has stopped by the time that the last records are written.
    let runtime = crate::etcd::runtime().map_err(GroupError::System)?;
    let mut writer = runtime.block_on(LeaderWriter::begin(leadership))?;
    let identity = runtime.block_on(identity(&directory, &mut writer))?;
    directory.save_external_identity(&identity)?;
    Ok(Store {
        directory,
        identity,
        records: Box::new(EtcdRecords::new(writer.into(), runtime)),
    })
}

async fn identity(
    directory: &StateDirectory,
    writer: &mut LeaderWriter,
) -> Result<Identity, GroupError> {
    if let Some(identity) = member_directory::check(directory, writer.group()).await? {
        return Ok(identity);
    }
    let identity = Identity::generate().map_err(GroupError::System)?;
    bootstrap::write_initial_state(writer, &identity, &StoredRecords::default()).await?;
    tracing::info!(
        "made a new handle key for the group {}; clients that mounted under another key must \
         mount again",
        writer.group().name()
    );
    Ok(identity)
}
