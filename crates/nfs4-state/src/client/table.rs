//! Clients by name: the confirmed and the unconfirmed record of each, and how one replaces another.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::net::IpAddr;

use foldhash::fast::FixedState;

use crate::client::Client;
use crate::sync::{Arc, Mutex, Ordering, Rank, spread};
use crate::{ClientId, ClientOwner, Error, Host, Principal, Result, StateManager, Time};

const STRIPES: usize = spread(256);

/// A 4.0 client and a later one are strangers even if their names are equal.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Name {
    pub(crate) sessions: bool,
    pub(crate) bytes: Arc<[u8]>,
}

struct Records<H: Host> {
    confirmed: Option<Arc<Client<H>>>,
    unconfirmed: Option<Arc<Client<H>>>,
}

type Stripe<H> = HashMap<Name, Records<H>, FixedState>;

pub(crate) struct ClientTable<H: Host> {
    hasher: FixedState,
    stripes: Box<[Mutex<Stripe<H>>]>,
}

impl<H: Host> ClientTable<H> {
    pub(crate) fn new(hasher: FixedState) -> Self {
        let stripe = |_| Mutex::new(Rank::Names, HashMap::with_hasher(hasher.clone()));
        Self {
            stripes: (0..STRIPES).map(stripe).collect(),
            hasher,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.stripes.iter().map(|stripe| stripe.lock().len()).sum()
    }
}

/// The records of one name, under its lock.
pub(crate) struct Entry<'a, H: Host> {
    manager: &'a StateManager<H>,
    name: &'a Name,
    records: &'a mut Records<H>,
    retired: &'a mut Vec<Arc<Client<H>>>,
    proposed: &'a mut Option<(ClientId, Option<IpAddr>)>,
}

impl<H: Host> Entry<'_, H> {
    pub(crate) fn confirmed(&self) -> Option<Arc<Client<H>>> {
        self.records.confirmed.clone()
    }

    /// Enters a new unconfirmed record, in place of any other.
    pub(crate) fn propose(
        &mut self,
        owner: ClientOwner<'_>,
        principal: &Principal,
        address: Option<IpAddr>,
        now: Time,
    ) -> Arc<Client<H>> {
        self.discard_unconfirmed();
        loop {
            let client = Client::new(
                self.manager,
                self.name.clone(),
                owner.verifier,
                principal.clone(),
                address,
                now,
            );
            let client = Arc::new(client);
            // An ID can be taken only after 2^32 of them have been issued.
            if self.manager.clients.try_insert(client.id, &client).is_ok() {
                self.records.unconfirmed = Some(client.clone());
                *self.proposed = Some((client.id, address));
                return client;
            }
        }
    }

    pub(crate) fn discard_unconfirmed(&mut self) {
        if let Some(client) = self.records.unconfirmed.clone() {
            let retired = self.retire_if(&client, || true);
            debug_assert!(retired, "only confirmed clients are pinned");
        }
    }

    /// Confirms the unconfirmed record `client`, in place of its earlier incarnation.
    pub(crate) fn confirm(&mut self, client: &Client<H>, now: Time) -> Result<()> {
        let counts = &self.manager.client_counts;
        if let Some(old) = self.confirmed() {
            let replaceable =
                || old.principal == client.principal || !self.manager.defends_name(&old, now);
            if !old.retire_if(replaceable) {
                // As in knfsd, the old incarnation's requests must end before the new one's begin.
                return Err(if replaceable() {
                    Error::Delay
                } else {
                    Error::ClientIdInUse
                });
            }
            self.manager.strike_off(&old);
            self.retired.push(old);
        } else if !counts.admits(client.address, self.manager.config.limits.clients) {
            return Err(Error::Resource);
        }
        counts.add_confirmed(client.address);
        let early_grace = self.manager.config.early_grace;
        self.manager.grace.recognise(client, early_grace);
        client.renew(now);
        client.confirmed.store(true, Ordering::Release);
        self.records.confirmed = self.records.unconfirmed.take();
        Ok(())
    }

    /// Unlinks `client` if it has no request in flight and `condition` holds.
    pub(crate) fn retire_if(
        &mut self,
        client: &Arc<Client<H>>,
        condition: impl FnOnce() -> bool,
    ) -> bool {
        let retired = client.retire_if(condition);
        if retired {
            self.manager.strike_off(client);
            let Records {
                confirmed,
                unconfirmed,
            } = &mut *self.records;
            let record = if client.is_confirmed() {
                confirmed
            } else {
                unconfirmed
            };
            self.retired.extend(record.take());
        }
        retired
    }
}

impl<H: Host> StateManager<H> {
    /// Runs `change` under the name's lock, then destroys the clients that it retired.
    pub(crate) fn with_name<T>(
        &self,
        name: &Name,
        change: impl FnOnce(&mut Entry<'_, H>) -> T,
    ) -> T {
        let (mut retired, mut proposed) = (Vec::new(), None);
        // The stripe's own table uses the hash's lowest and highest bits.
        let index = (self.names.hasher.hash_one(name) >> 32) as usize % STRIPES;
        let mut stripe = self.names.stripes[index].lock();
        let records = stripe.entry(name.clone()).or_insert(Records {
            confirmed: None,
            unconfirmed: None,
        });
        let result = change(&mut Entry {
            manager: self,
            name,
            records,
            retired: &mut retired,
            proposed: &mut proposed,
        });
        if records.confirmed.is_none() && records.unconfirmed.is_none() {
            stripe.remove(name);
        }
        drop(stripe);
        retired.iter().for_each(|client| self.destroy(client));
        if let Some((client, address)) = proposed {
            self.note_proposal(client, address);
        }
        result
    }

    /// Whether `client` has something to lose if another principal takes its name.
    pub(crate) fn defends_name(&self, client: &Client<H>, now: Time) -> bool {
        let is_forfeit = || {
            client.lapsed(self.config.lease, now)
                && (!client.holds_files() || client.is_off_record())
        };
        client.has_state() && !is_forfeit()
    }

    /// Called under the name's lock, so that storage sees this before anything of a successor's.
    fn strike_off(&self, retired: &Client<H>) {
        if retired.is_confirmed() {
            self.client_counts.remove_confirmed(retired.address);
        }
        self.grace.dismiss(retired);
        self.take_off_record(retired);
    }
}
