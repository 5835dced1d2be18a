//! LOCKU (RFC 8881 section 18.12).

use super::*;

impl<H: Host> StateManager<H> {
    /// LOCKU. Bytes that the owner does not hold are no error.
    ///
    /// # Errors
    /// [`Error::BadStateId`], [`Error::OldStateId`], [`Error::WouldBlock`], or [`Error::Resource`]
    /// for a hole in a range.
    pub fn unlock<'a>(
        &self,
        requester: impl Into<Requester<'a, H>>,
        stateid: StateId,
        file: FileKey,
        range: Range,
    ) -> Result<StateId> {
        let requester = requester.into();
        let lock = requester.lock_stateid(stateid, file)?;
        let client = requester.sequenced_client()?;
        let mut is_first_batch = true;
        loop {
            let unlocked = client.stateids.edit_locks(&lock, &self.locks, |editor| {
                if std::mem::take(&mut is_first_batch) {
                    lock.check(stateid, client.uses_sessions())?;
                    if let Err(full) = self.check_range_limit(client)
                        && editor.held().would_split(&lock.owner, range)
                    {
                        return Err(full);
                    }
                    if !requester.may_block() && editor.is_long(&lock.owner, range) {
                        return Err(Error::WouldBlock);
                    }
                } else if !lock.is_valid() {
                    return Err(Error::BadStateId);
                }
                Ok(editor.release(&lock.owner, range).then(|| lock.advance()))
            })?;
            if let Some(stateid) = unlocked {
                return Ok(stateid);
            }
        }
    }
}
