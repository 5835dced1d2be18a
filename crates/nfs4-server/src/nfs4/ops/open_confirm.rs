//! OPEN_CONFIRM (RFC 7530 section 16.18).

use super::*;

impl Compound<'_> {
    pub(crate) async fn open_confirm(&mut self, args: OpenConfirmArgs) -> Outcome {
        let stateid = self.current()?.exact_stateid(args.stateid, self.minor())?;
        if !self.begin_seqid_op(stateid, args.seqid).await? {
            return Ok(());
        }
        let current = self.current()?;
        self.disk.node(current).await?.require_regular()?;
        let guard = self.sequencing.guard().ok_or(Status::NOTSUPP)?;
        let confirmed = self.state.open_confirm(guard, stateid, current.key());
        self.put_stateid(confirmed.await?);
        Ok(())
    }
}
