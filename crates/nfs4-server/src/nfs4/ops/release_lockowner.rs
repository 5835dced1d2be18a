//! RELEASE_LOCKOWNER (RFC 7530 section 16.37).

use nfs4_state::Error;
use nfs4_wire::ReleaseLockOwnerArgs;

use super::lock::lock_owner;
use super::{Compound, Outcome};
use crate::state;

impl Compound<'_> {
    pub(crate) async fn release_lockowner(&mut self, args: ReleaseLockOwnerArgs) -> Outcome {
        let owner = lock_owner(&args.owner);
        let release = || self.state.release_lock_owner(&owner, self.now);
        match release().await {
            Err(Error::Delay) => {
                let no_disk = self.exports.pseudo_root().file_system_index();
                let may_wait = self.task.move_to(no_disk).await;
                Ok(state::allow_waiting(may_wait, release()).await?)
            }
            outcome => Ok(outcome?),
        }
    }
}
