//! The clients that the grace period waits for.

use std::net::IpAddr;
use std::time::Duration;

use super::Clients;
use crate::client::NameEntry;
use crate::recovery::Claimant;
use crate::types::{ClientId, ClientName, Error, Host, Result, Time};

/// A client of the previous run that has not finished reclaiming.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AwaitedClient {
    /// The name in its record.
    pub name: Vec<u8>,
    /// Whether it speaks 4.1 or later.
    pub sessions: bool,
    /// Where it last introduced itself from, if its record has [`details`](crate::ClientRecord::details).
    pub address: Option<IpAddr>,
    /// How long it is still waited for. Other clients' reclaims can prolong that.
    pub time_left: Duration,
    /// Its new ID, once it has come back.
    pub client: Option<ClientId>,
}

fn returned_as<H: Host>(entry: &NameEntry<'_, H>) -> Option<ClientId> {
    let client = entry.confirmed()?;
    client.reclaim.may_reclaim().then_some(client.id)
}

impl<H: Host> Clients<'_, H> {
    /// The clients that the grace period waits for, in no particular order.
    pub fn awaited(self, now: Time) -> Vec<AwaitedClient> {
        let grace = &self.0.recovery.grace;
        let describe = |it: &Claimant| AwaitedClient {
            name: it.name.bytes.to_vec(),
            sessions: it.name.uses_sessions,
            address: it.details.address,
            time_left: grace.deadline().since(now),
            client: self.0.with_name(&it.name, |entry| returned_as(entry)),
        };
        grace.unfinished().iter().map(|it| describe(it)).collect()
    }

    /// The clients that were still [awaited](Self::awaited) when the time to reclaim ran out, for a
    /// report at [`Effect::GraceEnded`](crate::Effect::GraceEnded).
    pub fn missed_grace(self) -> Vec<AwaitedClient> {
        let describe = |(name, address): (ClientName, _)| AwaitedClient {
            name: name.bytes.to_vec(),
            sessions: name.uses_sessions,
            address,
            time_left: Duration::ZERO,
            client: self.0.with_name(&name, |entry| returned_as(entry)),
        };
        let missed = self.0.recovery.grace.missed();
        missed.into_iter().map(describe).collect()
    }

    /// Stops waiting for an [awaited](Self::awaited) client, which can then reclaim nothing. If it
    /// has come back, it is [evicted](Self::evict).
    ///
    /// # Errors
    /// [`Error::StaleClientId`], or [`Error::ServerFault`] if its record cannot be removed.
    pub async fn evict_awaited(self, name: &[u8], sessions: bool, now: Time) -> Result<()> {
        let (state, name) = (self.0, ClientName::new(sessions, name.into()));
        let grace = &state.recovery.grace;
        let claimant = grace.unfinished().into_iter().find(|it| it.name == name);
        let claimant = claimant.ok_or(Error::StaleClientId)?;
        // Under the name's lock, so that the client cannot come back meanwhile.
        let (returned, removal) = state.with_name(&name, |entry| match returned_as(entry) {
            Some(client) => (Some(client), None),
            None => {
                let removal = state.purge(entry, &claimant);
                grace.stop_awaiting(&claimant, removal.clone());
                (None, removal)
            }
        });
        if let Some(client) = returned {
            return self.evict(client, now).await;
        }
        if let Some(removal) = removal
            && !removal.wait().await
        {
            return Err(Error::ServerFault);
        }
        state.advance_grace_for(usize::MAX, now);
        Ok(())
    }
}
