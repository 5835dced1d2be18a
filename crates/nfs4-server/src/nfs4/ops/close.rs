//! CLOSE (RFC 8881 section 18.2).

use nfs4_state::Error;

use super::*;

impl Compound<'_> {
    pub(crate) async fn close(&mut self, args: CloseArgs) -> Outcome {
        let stateid = self.current()?.exact_stateid(args.stateid, self.minor())?;
        if !self.begin_release(stateid, args.seqid, None).await? {
            return Ok(());
        }
        let (requester, file) = (self.requester(), self.current()?.key());
        let close = |requester| self.state.close(requester, stateid, file);
        let closed = match close(requester.nonblocking()).await {
            Err(Error::WouldBlock) => Box::pin(self.unlock_on_worker(close(requester))).await?,
            outcome => outcome?,
        };
        self.put_stateid(closed);
        self.release_descriptors().await;
        Ok(())
    }
}
