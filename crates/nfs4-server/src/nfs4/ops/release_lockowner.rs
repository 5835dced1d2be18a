//! RELEASE_LOCKOWNER (RFC 7530 section 16.37).

use nfs4_state::Error;

use super::lock::lock_owner;
use super::*;

impl Compound<'_> {
    pub(crate) async fn release_lockowner(&mut self, args: ReleaseLockOwnerArgs) -> Outcome {
        let owner = lock_owner(&args.owner);
        let requester = self.requester();
        let release = |requester| self.state.release_lock_owner(requester, &owner);
        match release(requester.nonblocking()).await {
            Err(Error::WouldBlock) => {
                let no_disk = self.exports.pseudo_root().file_system_index();
                self.task.move_to(no_disk).await;
                Ok(release(requester).await?)
            }
            outcome => Ok(outcome?),
        }
    }
}
