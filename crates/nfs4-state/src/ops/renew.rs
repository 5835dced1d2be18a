//! RENEW, by which an idle 4.0 client renews its lease (RFC 7530 section 16.28).

use super::*;

impl<H: Host> StateManager<H> {
    /// RENEW.
    ///
    /// # Errors
    /// [`Error::StaleClientId`] or [`Error::Expired`]. With [`Error::CbPathDown`] the lease is
    /// renewed all the same, and the client should return its delegations.
    pub fn renew(&self, client: ClientId, now: Time) -> Result<()> {
        let client = self.clients.pin(client, now)?;
        let delegations = client.stateids.check_delegations(self.config.lease, now)?;
        let can_recall = delegations == 0 || self.sessions.can_call_back(&client);
        can_recall.then_some(()).ok_or(Error::CbPathDown)
    }

    /// Renews the lease of a 4.0 stateid's client, if it has one, for a SETATTR that ends before
    /// [`begin_attribute_change`](Self::begin_attribute_change) (RFC 7530 section 9.5).
    pub fn renew_by_stateid(&self, stateid: StateId, now: Time) {
        let _ = self.clients.pin_holder(stateid, now);
    }
}
