//! CLOSE, OPEN_CONFIRM and OPEN_DOWNGRADE.

use nfs4_state::StateId;
use nfs4_wire::{CloseArgs, OpenConfirmArgs, OpenDowngradeArgs, Status};

use crate::compound::{Compound, Outcome};

impl Compound<'_> {
    pub(crate) async fn close(&mut self, args: CloseArgs) -> Outcome {
        let Some(stateid) = self.begin_change(args.stateid, args.seqid).await? else {
            return Ok(());
        };
        let closed = self
            .state
            .close(self.state_caller()?, stateid, self.current()?.key())
            .await?;
        self.put_stateid(closed);
        Ok(())
    }

    pub(crate) async fn open_confirm(&mut self, args: OpenConfirmArgs) -> Outcome {
        self.node(self.current()?).await?.require_regular()?;
        let Some(stateid) = self.begin_change(args.stateid, args.seqid).await? else {
            return Ok(());
        };
        let turn = self.turn.as_ref().ok_or(Status::NOTSUPP)?;
        let confirmed = self
            .state
            .open_confirm(turn, stateid, self.current()?.key())
            .await?;
        self.put_stateid(confirmed);
        Ok(())
    }

    pub(crate) async fn open_downgrade(&mut self, args: OpenDowngradeArgs) -> Outcome {
        let Some(stateid) = self.begin_change(args.stateid, args.seqid).await? else {
            return Ok(());
        };
        let share = self.share(args.share_access, args.share_deny)?;
        let (holder, file) = (self.state_caller()?, self.current()?.key());
        let downgraded = self
            .state
            .open_downgrade(holder, stateid, file, share)
            .await?;
        self.put_stateid(downgraded);
        Ok(())
    }

    /// The stateid to change, after waiting for its owner's turn in 4.0. `None` for a retry.
    pub(super) async fn begin_change(
        &mut self,
        stateid: nfs4_wire::StateId,
        seqid: u32,
    ) -> Outcome<Option<StateId>> {
        let stateid = self.stateid(stateid)?;
        if self.minor() > 0 {
            return Ok(Some(stateid));
        }
        let begun = self.state.begin_stateid(stateid, seqid, self.now).await?;
        Ok(self.take_turn(begun).then_some(stateid))
    }
}
