//! CLOSE (RFC 8881 section 18.2).

use nfs4_state::{Error, StateId};
use nfs4_wire::CloseArgs;

use crate::nfs4::compound::Compound;
use crate::request::Outcome;

impl Compound<'_> {
    pub(crate) async fn close(&mut self, args: CloseArgs) -> Outcome {
        let stateid = self.current()?.exact_stateid(args.stateid, self.minor())?;
        if !self.begin_seqid_op(stateid, args.seqid).await? {
            return Ok(());
        }
        let (caller, file) = (self.state_caller()?, self.current()?.key());
        let close = || self.state.close(caller, stateid, file);
        let closed = match close().await {
            Err(Error::Delay) => Box::pin(self.release_locks_on_worker(close())).await?,
            outcome => outcome?,
        };
        self.put_stateid(closed);
        self.release_descriptors().await;
        Ok(())
    }

    /// In 4.0, waits for the turn of the stateid's owner. Returns false for a retry.
    pub(super) async fn begin_seqid_op(&mut self, stateid: StateId, seqid: u32) -> Outcome<bool> {
        if self.minor() > 0 {
            return Ok(true);
        }
        let seqid = self.seqid(seqid)?;
        let begun = self.state.begin_stateid(stateid, seqid, self.now).await?;
        Ok(self.hold_seqid(begun))
    }
}
