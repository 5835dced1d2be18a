//! SETCLIENTID, by which a 4.0 client introduces itself (RFC 7530 section 16.33).

use super::*;

/// The outcome of SETCLIENTID.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SetClientId<C> {
    /// The client is to confirm these.
    Proposed {
        /// The client's ID.
        client: ClientId,
        /// `setclientid_confirm`.
        confirm: Verifier,
    },
    /// Answer [`Error::ClientIdInUse`], with this callback address of the
    /// client that has the name.
    InUse(C),
}

impl<H: Host> StateManager<H> {
    /// SETCLIENTID. It changes nothing for a confirmed client until it is confirmed in turn.
    pub fn setclientid<'a>(
        &self,
        owner: ClientOwner<'_>,
        sender: impl Into<Credentials<'a>>,
        callback: H::Channel,
        now: Time,
    ) -> SetClientId<H::Channel> {
        let (sender, name) = (sender.into(), ClientName::new(false, owner.name.into()));
        self.with_name(&name, |entry| {
            let confirmed = entry.confirmed();
            if let Some(old) = &confirmed {
                let is_in_use = old.principal != *sender.principal && old.defends_name(now);
                if let Some(theirs) = old.channels.defend_or_withdraw(is_in_use) {
                    return SetClientId::InUse(theirs);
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
            let client = client.id;
            SetClientId::Proposed { client, confirm }
        })
    }
}
