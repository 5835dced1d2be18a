//! OPEN_CONFIRM (RFC 7530 section 16.18).

use nfs4_wire::{OpenConfirmArgs, Status};

use super::{Compound, Outcome};

impl Compound<'_> {
    pub(crate) async fn open_confirm(&mut self, args: OpenConfirmArgs) -> Outcome {
        let stateid = self.current()?.exact_stateid(args.stateid, self.minor())?;
        if !self.begin_seqid_op(stateid, args.seqid).await? {
            return Ok(());
        }
        self.disk.node(self.current()?).await?.require_regular()?;
        let guard = self.sequencing.guard().ok_or(Status::NOTSUPP)?;
        let confirmed = self
            .state
            .open_confirm(guard, stateid, self.current()?.key())
            .await?;
        self.put_stateid(confirmed);
        Ok(())
    }
}
