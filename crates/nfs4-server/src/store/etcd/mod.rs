//! The identity and the records of a failover group, in etcd.

mod founding;
mod member_directory;
mod records;

use std::path::Path;

use tokio::runtime::{Builder, Runtime};

use super::{Identity, Opened, StateDirectory, StoreError};
use crate::group::{GroupError, Tenure, Writes};
pub use member_directory::{MemberDirectory, Moved};
use records::EtcdRecords;

/// Opens the store for an elected member's server. The first to do so founds the group.
pub(crate) fn open(state_dir: &Path, tenure: Tenure) -> Result<Opened, StoreError> {
    let directory = StateDirectory::open_unlocked(state_dir)?;
    let runtime = runtime()?;
    let mut writes = runtime.block_on(Writes::begin(tenure))?;
    let identity = runtime.block_on(identity(&directory, &mut writes))?;
    directory.keep_group_identity(&identity)?;
    Ok(Opened {
        directory,
        identity,
        records: Box::new(EtcdRecords::new(writes, runtime)),
    })
}

async fn identity(directory: &StateDirectory, writes: &mut Writes) -> Result<Identity, StoreError> {
    if let Some(identity) = member_directory::check(directory, writes.group()).await? {
        return Ok(identity);
    }
    let identity = Identity::generate().map_err(GroupError::System)?;
    founding::found(writes, &identity, &[super::record_format::first_entry()]).await?;
    tracing::info!(
        "made a new handle key for the group {}; clients that mounted under another key must \
         mount again",
        writes.group().name()
    );
    Ok(identity)
}

/// Apart from the server's, which has stopped by the time that the last records are written.
fn runtime() -> Result<Runtime, GroupError> {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(1).thread_name("etcd").enable_all();
    builder.build().map_err(GroupError::System)
}
