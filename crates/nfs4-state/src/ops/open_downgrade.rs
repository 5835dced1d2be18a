//! OPEN_DOWNGRADE (RFC 8881 section 18.18).

use super::*;

impl<H: Host> StateManager<H> {
    /// OPEN_DOWNGRADE.
    ///
    /// # Errors
    /// [`Error::BadStateId`], [`Error::OldStateId`], or [`Error::Inval`] unless `share` is the
    /// union of some of the OPENs behind the stateid.
    pub async fn open_downgrade<'a>(
        &self,
        requester: impl Into<Requester<'a, H>>,
        stateid: StateId,
        file: FileKey,
        share: Share,
    ) -> Result<StateId> {
        let requester = requester.into();
        let open = (requester.acquire_open(stateid, file, OpenPhase::Usable)).await?;
        let seqid = open.downgrade(&requester.sequenced_client()?.stateids, share)?;
        Ok(StateId { seqid, ..stateid })
    }
}
