//! How a 4.0 client introduces itself (RFC 7530 sections 16.33 and 16.34).

use std::net::IpAddr;

use crate::client::Callback;
use crate::registry::Name;
use crate::{ClientId, ClientOwner, Error, Host, Principal, Result, StateManager, Time, Verifier};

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
    /// Answer [`Error::ClientIdInUse`], with this callback address of the client that has the name.
    InUse(C),
}

impl<H: Host> StateManager<H> {
    /// SETCLIENTID. It changes nothing for a confirmed client until it is confirmed in turn.
    pub fn setclientid(
        &self,
        owner: ClientOwner<'_>,
        principal: &Principal,
        callback: H::Channel,
        now: Time,
    ) -> SetClientId<H::Channel> {
        self.setclientid_from(None, owner, principal, callback, now)
    }

    /// [`setclientid`](Self::setclientid), for a client that counts against its address's share of
    /// the [`Limits`](crate::Limits).
    pub fn setclientid_from(
        &self,
        address: Option<IpAddr>,
        owner: ClientOwner<'_>,
        principal: &Principal,
        callback: H::Channel,
        now: Time,
    ) -> SetClientId<H::Channel> {
        let name = Name {
            sessions: false,
            bytes: owner.name.into(),
        };
        self.with_name(&name, |entry| {
            let confirmed = entry.confirmed();
            if let Some(old) = &confirmed {
                let in_use = old.principal != *principal && self.defends_name(old, now);
                let mut record = old.record.lock();
                match &record.callback {
                    Some(theirs) if in_use => return SetClientId::InUse(theirs.channel.clone()),
                    _ => record.proposed = None,
                }
            }
            let client = match confirmed {
                // The same incarnation only updates its callback.
                Some(old) if old.principal == *principal && old.verifier == owner.verifier => {
                    entry.discard_unconfirmed();
                    old
                }
                _ => entry.propose(owner, principal, address, now),
            };
            let confirm = self.issuer.verifier();
            client.record.lock().proposed = Some(Callback {
                confirm,
                channel: callback,
            });
            SetClientId::Proposed {
                client: client.id,
                confirm,
            }
        })
    }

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
        let client = self.client(client, false)?;
        self.with_name(&client.name, |entry| {
            if client.is_retired() {
                return Err(Error::StaleClientId);
            }
            if client.principal != *principal {
                return Err(Error::ClientIdInUse);
            }
            let matches = |callback: &Option<Callback<H>>| {
                callback.as_ref().is_some_and(|it| it.confirm == confirm)
            };
            let record = client.record.lock();
            if !matches(&record.proposed) {
                let retry = matches(&record.callback);
                return if retry {
                    Ok(())
                } else {
                    Err(Error::StaleClientId)
                };
            }
            drop(record);
            if !client.is_confirmed() {
                entry.confirm(&client, now)?;
            }
            let mut record = client.record.lock();
            record.callback = record.proposed.take();
            Ok(())
        })
    }
}
