//! SETCLIENTID, by which a 4.0 client introduces itself (RFC 7530 section 16.33).

use super::*;

impl<H: Host> StateManager<H> {
    /// SETCLIENTID. Gives the ID and the verifier for the client to confirm. It changes nothing for a
    /// confirmed client until then.
    ///
    /// # Errors
    /// The callback of the client that has the name, to answer [`Error::ClientIdInUse`] with.
    pub fn setclientid<'a>(
        &self,
        owner: ClientOwner<'_>,
        sender: impl Into<Credentials<'a>>,
        callback: H::Channel,
        now: Time,
    ) -> Result<(ClientId, Verifier), H::Channel> {
        let (sender, name) = (sender.into(), ClientName::new(false, owner.name.into()));
        self.with_name(&name, |entry| {
            let confirmed = entry.confirmed();
            if let Some(old) = &confirmed {
                let is_in_use = old.principal != *sender.principal && old.defends_name(now);
                if let Some(theirs) = old.channels.defend_or_withdraw(is_in_use) {
                    return Err(theirs);
                }
            }
            let client = match confirmed {
                // The same incarnation only updates its callback.
                Some(old)
                    if old.principal == *sender.principal && old.verifier == owner.verifier =>
                {
                    entry.discard_unconfirmed();
                    old
                }
                _ => entry.add_unconfirmed(owner.verifier, sender, now),
            };
            let confirm = self.clients.new_verifier();
            client.channels.propose_callback(confirm, callback);
            Ok((client.id, confirm))
        })
    }
}
