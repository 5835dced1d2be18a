//! What becomes of a client whose lease has run out: it keeps its state until that is in the way.

use std::ops::DerefMut;
use std::time::Duration;

use crate::client::Client;
use crate::file::{File, FileState};
use crate::sync::{Arc, Ordering};
use crate::{ClientId, Effect, Error, Host, LockKind, Result, Share, StateManager, Time};

const LONGEST_COURTESY: Duration = Duration::from_secs(24 * 60 * 60);

impl<H: Host> StateManager<H> {
    /// Ends a client whose lease has run out, with all its state, and says whether it did. It does
    /// not while the client's record is still being removed.
    pub fn expire(&self, client: ClientId, now: Time) -> bool {
        self.clients
            .get(&client)
            .is_some_and(|client| self.try_expire(&client, now))
    }

    /// Whether a client exists, and its lease has not run out.
    pub fn is_alive(&self, client: ClientId, now: Time) -> bool {
        self.clients
            .get(&client)
            .is_some_and(|client| client.is_alive(self.config.lease, now))
    }

    /// Ends a client whatever its lease, as an administrator may. Its further requests are refused
    /// at once. If it has one in flight, its state goes with a later [`tick`](Self::tick).
    ///
    /// # Errors
    /// [`Error::StaleClientId`], or [`Error::ServerFault`] if its record cannot be removed.
    pub async fn evict(&self, client: ClientId, now: Time) -> Result<()> {
        let client = self.clients.get(&client).ok_or(Error::StaleClientId)?;
        let removal = self.with_name(&client.name, |_| {
            client.mark_evicted();
            (!client.is_retired()).then(|| self.take_off_record(&client))?
        });
        if let Some(removal) = removal
            && !removal.wait().await
        {
            return Err(Error::ServerFault);
        }
        self.try_expire(&client, now);
        self.torn_down(client.id).await;
        Ok(())
    }

    fn try_expire(&self, client: &Arc<Client<H>>, now: Time) -> bool {
        let lapsed = || client.lapsed(self.config.lease, now);
        if !lapsed() {
            return false;
        }
        self.take_off_record_if(client, lapsed);
        let forfeit = || lapsed() && (!client.holds_files() || client.is_off_record());
        let expired = self.with_name(&client.name, |entry| entry.retire_if(client, forfeit));
        if expired && client.is_confirmed() {
            self.effects.push(Effect::Expired(client.id));
        }
        expired
    }

    /// Expires the holders of conflicting state if all their leases have run out, and says whether
    /// it did. Fails with `Delay` if one of them is on its way out.
    pub(crate) fn displace(&self, holders: &[ClientId], now: Time) -> Result<bool> {
        if holders.iter().any(|&holder| self.is_alive(holder, now)) {
            return Ok(false);
        }
        let remaining = holders
            .iter()
            .filter(|&&holder| !self.expire(holder, now))
            .count();
        if remaining == 0 {
            Ok(true)
        } else {
            Err(Error::Delay)
        }
    }

    /// Locks the file once no open conflicts with `share`, and no delegation with `usage`.
    pub(crate) fn resolve_conflicts<'f>(
        &self,
        file: &'f File<H>,
        client: Option<ClientId>,
        usage: LockKind,
        share: Share,
        now: Time,
    ) -> Result<impl DerefMut<Target = FileState<H>> + use<'f, H>> {
        loop {
            let state = file.state.lock();
            if state.shares.conflicts(share, Share::default()) {
                let conflicting_clients = state.shares.conflicting_clients(share);
                drop(state);
                if !self.displace(&conflicting_clients, now)? {
                    return Err(Error::ShareDenied);
                }
            } else if let Some(state) = self.pass_delegations(state, client, usage, now)? {
                return Ok(state);
            }
        }
    }

    pub(crate) fn review_lapsed(&self, client: &Arc<Client<H>>, now: Time) {
        let lease = self.config.lease;
        if !client.holds_files()
            || self.pressure.is_on()
            || self.client_counts.is_short(self.config.limits.clients)
            || client.lapsed(lease + LONGEST_COURTESY, now)
        {
            self.try_expire(client, now);
            return;
        }
        // So that it does not prolong a grace period, and can be displaced without a wait.
        self.take_off_record_if(client, || client.lapsed(lease, now));
        if client.is_off_record() && !client.by_courtesy.swap(true, Ordering::Relaxed) {
            let held = client.locks().filter(|lock| lock.range_count() > 0);
            let mut locked_files: Vec<_> = held.map(|lock| lock.open.file.key).collect();
            locked_files.sort_unstable();
            locked_files.dedup();
            self.effects.push(Effect::Lapsed {
                client: client.id,
                locked_files,
            });
        }
    }
}
