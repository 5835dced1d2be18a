//! How a 4.1 client introduces itself and leaves (RFC 8881 sections 18.35 and 18.50).

use std::net::IpAddr;

use crate::client::Client;
use crate::registry::Name;
use crate::sync::Ordering;
use crate::{ClientId, ClientOwner, Error, Host, Principal, Result, StateManager, Time};

/// The result of EXCHANGE_ID.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Exchanged {
    /// `eir_clientid`.
    pub client: ClientId,
    /// `eir_sequenceid`: what the next CREATE_SESSION must carry.
    pub sequence: u32,
    /// `EXCHGID4_FLAG_CONFIRMED_R`.
    pub confirmed: bool,
}

impl Exchanged {
    fn of<H: Host>(client: &Client<H>) -> Self {
        let sequence = client.record.lock().next_sequence();
        Self {
            client: client.id,
            sequence,
            confirmed: client.is_confirmed(),
        }
    }
}

impl<H: Host> StateManager<H> {
    /// EXCHANGE_ID. `update` is `EXCHGID4_FLAG_UPD_CONFIRMED_REC_A`; other flags are the server's.
    ///
    /// # Errors
    /// [`Error::ClientIdInUse`]; for an update, [`Error::NoEnt`], [`Error::Perm`] or
    /// [`Error::NotSame`].
    pub fn exchange_id(
        &self,
        owner: ClientOwner<'_>,
        principal: &Principal,
        update: bool,
        now: Time,
    ) -> Result<Exchanged> {
        self.exchange_id_from(None, owner, principal, update, now)
    }

    /// [`exchange_id`](Self::exchange_id), for a client that counts against its address's share of
    /// the [`Limits`](crate::Limits).
    ///
    /// # Errors
    /// The same.
    pub fn exchange_id_from(
        &self,
        address: Option<IpAddr>,
        owner: ClientOwner<'_>,
        principal: &Principal,
        update: bool,
        now: Time,
    ) -> Result<Exchanged> {
        let name = Name {
            sessions: true,
            bytes: owner.name.into(),
        };
        // The cases are those of RFC 8881 section 18.35.4.
        self.with_name(&name, |entry| {
            match entry.confirmed() {
                None if update => return Err(Error::NoEnt), // 7
                None => {}                                  // 1 and 4
                Some(old) if old.principal != *principal => {
                    if update {
                        return Err(Error::Perm); // 9
                    }
                    if !entry.retire_if(&old, || !self.defends_name(&old, now)) {
                        return Err(Error::ClientIdInUse); // 3
                    }
                }
                Some(old) if old.verifier == owner.verifier => return Ok(Exchanged::of(&old)), // 2 and 6
                Some(_) if update => return Err(Error::NotSame),                               // 8
                Some(_) => {}                                                                  // 5
            }
            // Only the machine credential may replace a protected client.
            let is_protected = entry.confirmed().is_some_and(|old| old.is_protected());
            let new = entry.propose(owner, principal, address, now);
            new.is_protected.store(is_protected, Ordering::Release);
            Ok(Exchanged::of(&new))
        })
    }

    /// DESTROY_CLIENTID.
    ///
    /// # Errors
    /// [`Error::StaleClientId`], or [`Error::ClientIdBusy`] if the client has a session, state or
    /// a request in flight.
    pub fn destroy_clientid(&self, client: ClientId) -> Result<()> {
        let client = self.client(client, true)?;
        self.with_name(&client.name, |entry| {
            if client.is_retired() {
                Err(Error::StaleClientId)
            } else if entry.retire_if(&client, || !client.has_state()) {
                Ok(())
            } else {
                Err(Error::ClientIdBusy)
            }
        })
    }

    /// [`destroy_clientid`](Self::destroy_clientid), which then waits for storage: once it has
    /// returned, a crash causes no grace period on this client's account.
    ///
    /// # Errors
    /// The same. A record that cannot be removed is no error, since it only costs time.
    pub async fn destroy_clientid_durably(&self, client: ClientId) -> Result<()> {
        let client = self.client(client, true)?;
        self.destroy_clientid(client.id)?;
        if let Some(removal) = client.last_record_change() {
            removal.wait().await;
        }
        Ok(())
    }
}
