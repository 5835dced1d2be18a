//! DELEGRETURN (RFC 8881 section 18.6).

use super::*;

impl<H: Host> StateManager<H> {
    /// DELEGRETURN.
    ///
    /// # Errors
    /// [`Error::BadStateId`], [`Error::OldStateId`] or [`Error::DelegRevoked`]; in 4.0 also
    /// [`Error::StaleStateId`] or [`Error::Expired`].
    pub fn return_delegation<'a>(
        &self,
        requester: impl Into<Requester<'a, H>>,
        stateid: StateId,
        file: FileKey,
    ) -> Result<()> {
        let client = (requester.into()).client_or(|now| self.clients.pin_holder(stateid, now))?;
        let find = || client.stateids.delegation(stateid, file);
        let error = match find() {
            Ok(delegation) if self.delegations.end(&client, &delegation, None) => return Ok(()),
            // The delegation was there a moment ago, and may have been revoked since.
            Ok(_) => find().err().unwrap_or(Error::BadStateId),
            Err(error) => error,
        };
        if !client.uses_sessions() {
            // 4.0 has no FREE_STATEID: this is how a client acknowledges a revocation.
            client.stateids.acknowledge_revocation(stateid)?;
        }
        Err(error)
    }
}
