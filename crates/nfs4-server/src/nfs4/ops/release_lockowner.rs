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
                self.task.move_to(self.exports.pseudo_fs_index()).await;
                Ok(release(requester).await?)
            }
            outcome => Ok(outcome?),
        }
    }
}
