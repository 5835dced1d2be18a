//! OPEN_DOWNGRADE (RFC 8881 section 18.18).

use super::*;

impl Compound<'_> {
    pub(crate) async fn open_downgrade(&mut self, args: OpenDowngradeArgs) -> Outcome {
        let stateid = self.current()?.exact_stateid(args.stateid, self.minor())?;
        if !self.begin_seqid_op(stateid, args.seqid).await? {
            return Ok(());
        }
        let share = self.share(args.share_access, args.share_deny)?;
        let (requester, file) = (self.requester(), self.current()?.key());
        let downgraded = self.state.open_downgrade(requester, stateid, file, share);
        self.put_stateid(downgraded.await?);
        self.release_descriptors().await;
        Ok(())
    }
}
