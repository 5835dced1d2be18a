//! LOCKU (RFC 8881 section 18.12).

use nfs4_state::{Error, StateId};

use super::*;

impl Compound<'_> {
    pub(crate) async fn locku(&mut self, args: LockUArgs) -> Outcome {
        let stateid = self.stateid(args.stateid)?;
        let range = Range::new(args.offset, args.length);
        if !self.begin_release(stateid, args.seqid, range.ok()).await? {
            return Ok(());
        }
        let range = range?;
        let (requester, file) = (self.requester(), self.current()?.key());
        let unlock = |requester| self.state.unlock(requester, stateid, file, range);
        let unlocked = match unlock(requester.nonblocking()) {
            Err(Error::WouldBlock) => {
                Box::pin(self.unlock_on_worker(async { unlock(requester) })).await?
            }
            outcome => outcome?,
        };
        self.put_stateid(unlocked);
        Ok(())
    }

    /// Releases many locks on a worker, and waits until the mirror has released them too.
    pub(super) async fn unlock_on_worker(
        &self,
        release: impl Future<Output = nfs4_state::Result<StateId>>,
    ) -> Outcome<StateId> {
        let current = self.current()?;
        let may_wait = self.disk.move_to(&current.handle).await;
        let stateid = release.await?;
        self.service.mirror.update(current.key(), may_wait).await;
        Ok(stateid)
    }
}
