//! CLOSE (RFC 8881 section 18.2).

use super::*;

impl<H: Host> StateManager<H> {
    /// CLOSE, which also releases the locks taken through the open. Gives the stateid to answer
    /// with. If this was the file's last state, its attachment is dropped here.
    ///
    /// # Errors
    /// [`Error::BadStateId`], [`Error::OldStateId`] or [`Error::WouldBlock`].
    pub async fn close<'a>(
        &self,
        requester: impl Into<Requester<'a, H>>,
        stateid: StateId,
        file: FileKey,
    ) -> Result<StateId> {
        let requester = requester.into();
        let open = (requester.acquire_open(stateid, file, OpenPhase::Usable)).await?;
        let stateids = &requester.sequenced_client()?.stateids;
        if !requester.may_block() && stateids.is_long_to_end_locks(&open, &self.locks) {
            return Err(Error::WouldBlock);
        }
        // A session gets a stateid that is of no use (RFC 8881 section 18.2.4).
        let seqid = requester.seqid_guard().map(|_| open.advance());
        stateids.end_locks_of(&open, &self.locks);
        stateids.remove_open(&open, OpenEnd::Close);
        if seqid.is_some() {
            // 4.0 has no FREE_STATEID.
            stateids.if_admin_revoked(|all| all.forget_locks_of_open(open.serial));
        }
        Ok(seqid.map_or(StateId::INVALID, |seqid| StateId { seqid, ..stateid }))
    }
}
