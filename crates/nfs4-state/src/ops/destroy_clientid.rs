//! DESTROY_CLIENTID (RFC 8881 section 18.50).

use super::*;

impl<H: Host> StateManager<H> {
    /// DESTROY_CLIENTID. It waits for storage, so a crash afterwards causes no grace period on this
    /// client's account. `machine` is the sender, if the request [has integrity](crate::Credentials).
    ///
    /// # Errors
    /// [`Error::StaleClientId`], [`Error::WrongCred`], or [`Error::ClientIdBusy`] if the client has
    /// a session, state or a request in flight. A record that cannot be removed only costs time.
    pub async fn destroy_clientid(
        &self,
        client: ClientId,
        machine: Option<&Principal>,
    ) -> Result<()> {
        let client = self.clients.get_v41(client)?;
        client.check_machine_credential(machine)?;
        self.with_name(&client.name, |entry| {
            if client.lease.is_retired() {
                return Err(Error::StaleClientId);
            }
            let is_retired = entry.retire_if(&client, || !client.has_state());
            is_retired.then_some(()).ok_or(Error::ClientIdBusy)
        })?;
        if let Some(removal) = client.last_record_change() {
            removal.wait().await;
        }
        Ok(())
    }
}
