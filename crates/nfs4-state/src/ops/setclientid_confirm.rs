//! SETCLIENTID_CONFIRM (RFC 7530 section 16.34).

use super::*;

impl<H: Host> StateManager<H> {
    /// SETCLIENTID_CONFIRM. A client that has restarted loses its earlier state here.
    ///
    /// # Errors
    /// [`Error::StaleClientId`], [`Error::ClientIdInUse`], [`Error::Resource`], or [`Error::Delay`]
    /// while the earlier incarnation has a request in flight.
    pub fn setclientid_confirm(
        &self,
        client: ClientId,
        confirm: Verifier,
        principal: &Principal,
        now: Time,
    ) -> Result<()> {
        let client = self.clients.get_v40(client)?;
        self.with_name(&client.name, |entry| {
            if client.lease.is_retired() {
                return Err(Error::StaleClientId);
            }
            if client.principal != *principal {
                return Err(Error::ClientIdInUse);
            }
            if client.channels.is_proposed(confirm)? {
                entry.confirm(&client, now)?;
                client.channels.confirm_callback();
            }
            Ok(())
        })
    }
}
