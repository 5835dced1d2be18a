//! OPEN_CONFIRM, which follows a 4.0 owner's first OPEN (RFC 7530 section 16.18).

use super::*;

impl<H: Host> StateManager<H> {
    /// OPEN_CONFIRM.
    ///
    /// # Errors
    /// [`Error::OldStateId`], or [`Error::BadStateId`], also if the owner is already confirmed.
    pub async fn open_confirm<'a>(
        &self,
        requester: impl Into<Requester<'a, H>>,
        stateid: StateId,
        file: FileKey,
    ) -> Result<StateId> {
        let requester = requester.into();
        let open = (requester.acquire_open(stateid, file, OpenPhase::Unconfirmed)).await?;
        let seqid = open.confirm(open.owner.as_ref().ok_or(Error::BadStateId)?);
        Ok(StateId { seqid, ..stateid })
    }
}
