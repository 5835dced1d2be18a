//! Clients by name. A name has at most one confirmed and one unconfirmed client, and its lock is
//! held whenever one replaces another.

use super::address_shares::NewClient;
use super::{Client, ClientTable};
use crate::sync::{Arc, FixedState, Mutex, Ordering, Striped, spread};
use crate::types::{ClientName, Credentials, Error, Host, Result, Time, Verifier};

#[derive_where::derive_where(Default)]
pub(super) struct Incarnations<H: Host> {
    confirmed: Option<Arc<Client<H>>>,
    unconfirmed: Option<Arc<Client<H>>>,
}

type Stripe<H> = std::collections::HashMap<ClientName, Incarnations<H>, FixedState>;
pub(super) type NameTable<H> = Striped<Mutex<Stripe<H>>, { spread(256) }>;

impl<H: Host> ClientTable<H> {
    /// Runs `change` under the name's lock. Afterwards, `destroy` gets each client that it retired.
    pub(crate) fn with_name<T>(
        &self,
        name: &ClientName,
        destroy: &dyn Fn(&Arc<Client<H>>),
        change: impl FnOnce(&mut NameEntry<'_, H>) -> T,
    ) -> T {
        let mut stripe = self.by_name.of(name).lock();
        let clients = stripe.entry(name.clone()).or_default();
        let mut entry = NameEntry {
            table: self,
            name,
            clients,
            retired: Vec::new(),
            added: None,
        };
        let result = change(&mut entry);
        let NameEntry { retired, added, .. } = entry;
        if clients.confirmed.is_none() && clients.unconfirmed.is_none() {
            stripe.remove(name);
        }
        drop(stripe);
        retired.iter().for_each(destroy);
        added.inspect(|&it| self.limit_unconfirmed(it, destroy));
        result
    }

    fn limit_unconfirmed(&self, added: NewClient, destroy: &dyn Fn(&Arc<Client<H>>)) {
        let unconfirmed = |id| self.get(id).filter(|it| !it.is_confirmed());
        if let Some(oldest) = self.shares.add_unconfirmed(added, unconfirmed)
            && self.with_name(&oldest.name, destroy, |entry| {
                entry.retire_if(&oldest, || !oldest.is_confirmed())
            })
        {
            self.shares.note_forgotten();
        }
    }
}

/// The clients of one name, under its lock.
pub(crate) struct NameEntry<'a, H: Host> {
    table: &'a ClientTable<H>,
    name: &'a ClientName,
    clients: &'a mut Incarnations<H>,
    retired: Vec<Arc<Client<H>>>,
    added: Option<NewClient>,
}

impl<H: Host> NameEntry<'_, H> {
    pub(crate) fn confirmed(&self) -> Option<Arc<Client<H>>> {
        self.clients.confirmed.clone()
    }

    /// Adds an unconfirmed client, in place of any other.
    pub(crate) fn add_unconfirmed(
        &mut self,
        verifier: Verifier,
        sender: Credentials<'_>,
        now: Time,
    ) -> Arc<Client<H>> {
        self.discard_unconfirmed();
        let client = self.table.add(self.name, verifier, sender, now);
        let (id, address) = (client.id, client.address);
        self.added = Some(NewClient { id, address });
        self.clients.unconfirmed.insert(client).clone()
    }

    pub(crate) fn discard_unconfirmed(&mut self) {
        if let Some(client) = self.clients.unconfirmed.clone() {
            let is_retired = self.retire_if(&client, || true);
            debug_assert!(is_retired, "only confirmed clients are pinned");
        }
    }

    /// Confirms `client` in place of its earlier incarnation, unless it is confirmed already.
    pub(crate) fn confirm(&mut self, client: &Client<H>, now: Time) -> Result<()> {
        if client.is_confirmed() {
            return Ok(());
        }
        if let Some(old) = self.confirmed() {
            let is_replaceable = || old.principal == client.principal || !old.defends_name(now);
            if !self.retire_if(&old, is_replaceable) {
                // As in knfsd, the old incarnation's requests must end before the new one's begin.
                return Err(match is_replaceable() {
                    true => Error::Delay,
                    false => Error::ClientIdInUse,
                });
            }
        } else if !self.table.shares.admits(client.address) {
            return Err(Error::Resource);
        }
        self.table.shares.add_confirmed(client.address);
        client.inherit_record();
        client.lease.renew(now);
        client.is_confirmed.store(true, Ordering::Release);
        self.clients.confirmed = self.clients.unconfirmed.take();
        Ok(())
    }

    /// Retires `client` if it has no request in flight and `condition` holds.
    pub(crate) fn retire_if(
        &mut self,
        client: &Client<H>,
        condition: impl FnOnce() -> bool,
    ) -> bool {
        if !client.lease.retire_if(condition) {
            return false;
        }

        if client.is_confirmed() {
            self.table.shares.remove_confirmed(client.address);
            self.retired.extend(self.clients.confirmed.take());
        } else {
            self.retired.extend(self.clients.unconfirmed.take());
        }
        // Under the name's lock, so that storage sees the removal before a successor's record.
        let removal = client.take_off_record();
        if let Some(claimant) = client.reclaim.claimant() {
            client.recovery.grace.stop_awaiting(claimant, removal);
        }
        true
    }
}
