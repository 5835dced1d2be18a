//! All clients by ID, in a sharded map.

use std::collections::HashMap;
use std::time::Duration;

use super::address_shares::AddressShares;
use super::channels::ClientChannels;
use super::issuer::Origin;
use super::lease::Lease;
use super::names::NameTable;
use super::record::StableRecord;
use super::{Client, Issuer, PinShard, Pinned, ReclaimStatus, Recovery, StateidTable};
use crate::effect::Notice;
use crate::file::FileTable;
use crate::stateid::{shard_of_owner, shard_of_serial};
use crate::sync::{Arc, ArcMap, AtomicBool, CachePadded, FixedState, Mutex, Rank};
use crate::types::*;

pub(crate) struct ClientTable<H: Host> {
    by_id: ArcMap<ClientId, Client<H>>,
    /// The pin shards that 4.0 requests have used lately. Such a request finds its client here, and
    /// so shares no lock or reference count with requests for other shards.
    pin_shards: ArcMap<(ClientId, usize), PinShard<H>>,
    hasher: FixedState,
    pub(super) by_name: NameTable<H>,
    pub(super) shares: AddressShares,
    recovery: Arc<Recovery<H>>,
    issuer: Issuer,
    files: Arc<FileTable<H>>,
    lease: Duration,
}

impl<H: Host> ClientTable<H> {
    pub(crate) fn new(
        config: &Config,
        issuer: Issuer,
        files: Arc<FileTable<H>>,
        recovery: Arc<Recovery<H>>,
    ) -> Self {
        let names = || Mutex::new(Rank::ClientNames, HashMap::with_hasher(issuer.hasher()));
        Self {
            by_id: ArcMap::new(issuer.hasher()),
            pin_shards: ArcMap::new(issuer.hasher()),
            hasher: issuer.hasher(),
            by_name: NameTable::new(issuer.hasher(), names),
            shares: AddressShares::new(config.limits, issuer.hasher()),
            recovery,
            issuer,
            files,
            lease: config.lease,
        }
    }

    pub(crate) fn get(&self, id: ClientId) -> Option<Arc<Client<H>>> {
        self.by_id.get(&id)
    }

    pub(crate) fn values(&self) -> Vec<Arc<Client<H>>> {
        self.by_id.values()
    }

    /// A 4.0 client, confirmed or not.
    pub(crate) fn get_v40(&self, id: ClientId) -> Result<Arc<Client<H>>> {
        (self.get(id).filter(|it| !it.uses_sessions())).ok_or(Error::StaleClientId)
    }

    /// A 4.1 or 4.2 client, confirmed or not.
    pub(crate) fn get_v41(&self, id: ClientId) -> Result<Arc<Client<H>>> {
        (self.get(id).filter(|it| it.uses_sessions())).ok_or(Error::StaleClientId)
    }

    /// Pins a confirmed 4.0 client, and renews its lease.
    pub(crate) fn pin(&self, id: ClientId, now: Time) -> Result<Pinned<H>> {
        self.pin_in(id, 0, now)
    }

    /// The same, for a request of the open owner called `name`.
    pub(crate) fn pin_for_owner(&self, id: ClientId, name: &[u8], now: Time) -> Result<Pinned<H>> {
        self.pin_in(id, shard_of_owner(&self.hasher, name), now)
    }

    fn pin_in(&self, id: ClientId, shard: usize, now: Time) -> Result<Pinned<H>> {
        let client = match self.pin_shards.get(&(id, shard)) {
            Some(pins) => Pinned::new(pins).ok_or(Error::Expired)?,
            None => self.pin_in_new_shard(id, shard)?,
        };
        client.lease.renew(now);
        Ok(client)
    }

    #[cold]
    fn pin_in_new_shard(&self, id: ClientId, shard: usize) -> Result<Pinned<H>> {
        let client = self.get(id).ok_or_else(|| match self.issuer.origin(id) {
            Origin::Issued => Error::Expired,
            Origin::NeverIssued | Origin::OtherEpoch => Error::StaleClientId,
        })?;
        if client.uses_sessions() || !client.is_confirmed() {
            return Err(Error::StaleClientId);
        }
        let client = Pinned::new(PinShard::of(&client, shard)).ok_or(Error::Expired)?;
        // Only while the client is pinned, or this could come after its removal.
        let _ = self.pin_shards.try_insert((id, shard), client.shard());
        Ok(client)
    }

    /// Frees the client's pin shards as their requests end. The next requests make new ones.
    pub(crate) fn forget_pin_shards(&self, client: &Client<H>) {
        if !client.uses_sessions() {
            for shard in client.lease.shards.all() {
                self.pin_shards.remove(&(client.id, shard.index()), &shard);
            }
        }
    }

    /// Pins the 4.0 client that a stateid names, and renews its lease.
    pub(crate) fn pin_holder(&self, stateid: StateId, now: Time) -> Result<Pinned<H>> {
        let (id, serial) = stateid.parse()?;
        (self.pin_in(id, shard_of_serial(serial), now)).map_err(|error| {
            match (error, self.issuer.origin(id)) {
                (_, Origin::OtherEpoch) => Error::StaleStateId,
                (Error::Expired, _) => Error::Expired,
                _ => Error::BadStateId,
            }
        })
    }

    /// Makes an unconfirmed client, under its name's lock.
    pub(super) fn add(
        &self,
        name: &ClientName,
        verifier: Verifier,
        sender: Credentials<'_>,
        now: Time,
    ) -> Arc<Client<H>> {
        loop {
            let (id, hasher) = (self.issuer.client_id(), self.issuer.hasher());
            let client = Arc::new(Client {
                id,
                name: name.clone(),
                verifier,
                principal: sender.principal.clone(),
                address: sender.address,
                lease: CachePadded::new(Lease::new(self.lease, now)),
                stateids: StateidTable::new(id, name.uses_sessions, self.files.clone(), hasher),
                channels: ClientChannels::new(),
                reclaim: ReclaimStatus::new(name.uses_sessions),
                record: StableRecord::new(),
                recovery: self.recovery.clone(),
                is_confirmed: AtomicBool::new(false),
                is_protected: AtomicBool::new(false),
                is_late_to_return: AtomicBool::new(false),
                is_slow_to_return: AtomicBool::new(false),
                is_courtesy: AtomicBool::new(false),
            });
            // An ID can be taken only after 2^32 of them have been issued.
            if self.by_id.try_insert(id, &client).is_ok() {
                return client;
            }
        }
    }

    pub(crate) fn remove(&self, retired: &Arc<Client<H>>) {
        self.by_id.remove(&retired.id, retired);
        self.forget_pin_shards(retired);
    }

    pub(crate) fn new_verifier(&self) -> Verifier {
        self.issuer.verifier()
    }

    pub(crate) fn new_session_id(&self, client: ClientId) -> SessionId {
        self.issuer.session_id(client)
    }

    pub(crate) fn name_count(&self) -> usize {
        self.by_name.iter().map(|stripe| stripe.lock().len()).sum()
    }

    /// Whether only the reserve of the limit on clients is left.
    pub(crate) fn is_nearly_full(&self) -> bool {
        self.shares.is_nearly_full()
    }

    /// The limits on clients that have been reached since the last call.
    pub(crate) fn take_notices(&self, clients: &[Arc<Client<H>>]) -> impl Iterator<Item = Notice> {
        self.shares.take_notices(clients)
    }
}
