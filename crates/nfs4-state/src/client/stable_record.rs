//! Putting one client on record, and taking it off.

use std::time::Duration;

use super::declared::RecordedKinds;
use super::{Claim, ClientRecord, Holdings, Receipt, RecordChange};
use crate::client::{Client, Pinned};
use crate::registry::Name;
use crate::stateid::Serial;
use crate::sync::{Arc, Ordering, Signal, Trigger};
use crate::{Effect, Error, Host, Principal, Result, StateManager, Time};

/// 4.0 has no way to say goodbye. A client that has held nothing for this long goes off the
/// record, so that one that has unmounted causes no grace period.
const IDLE_ON_RECORD: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(crate) struct StableRecord {
    /// What storage will say once it has caught up.
    pub(super) on_record: bool,
    /// The last one that put it on record or took it off.
    last_change: Option<Signal>,
    pub(super) declared: RecordedKinds,
    /// Its record lists kinds of state, which this run does not keep up to date.
    is_misleading: bool,
    /// One of its delegations is about to be revoked.
    revoking: bool,
    /// How many [`OffRecord`]s it has.
    held_off: usize,
    /// Its latest stateid when it was first seen to hold nothing, and when that was.
    idle: Option<(Serial, Time)>,
}

impl StableRecord {
    fn is_settled(&self) -> bool {
        self.last_change.as_ref().is_none_or(Signal::has_succeeded)
    }

    fn is_off_record(&self) -> bool {
        !self.on_record && self.is_settled()
    }

    /// Until it has acknowledged a revocation, a client must not reclaim anything.
    fn bars<H: Host>(&self, client: &Client<H>) -> bool {
        self.revoking
            || self.held_off > 0
            || client.has_revoked.load(Ordering::Acquire)
            || (client.has_admin_revoked.load(Ordering::Acquire)
                && client.tables.lock().admin_revoked.bars())
    }

    /// The record of the previous run is this client's.
    pub(super) fn inherit(&mut self, holdings: Option<Holdings>, early_grace: bool) {
        self.on_record = true;
        self.declared = RecordedKinds::inherited(holdings.unwrap_or(Holdings::ALL));
        self.is_misleading = holdings.is_some() && !early_grace;
    }
}

/// Keeps a client off the record while it lives.
pub(crate) struct OffRecord<'a, H: Host>(&'a Client<H>);

impl<H: Host> Drop for OffRecord<'_, H> {
    fn drop(&mut self) {
        self.0.standing.lock().held_off -= 1;
    }
}

impl<H: Host> Client<H> {
    /// Whether its state can be given to others without its reclaiming that after a restart.
    pub(crate) fn is_off_record(&self) -> bool {
        self.standing.lock().is_off_record()
    }

    pub(crate) fn last_record_change(&self) -> Option<Signal> {
        self.standing.lock().last_change.clone()
    }
}

impl<H: Host> StateManager<H> {
    fn store(&self, change: RecordChange) -> Signal {
        let trigger = Trigger::new();
        let signal = trigger.signal();
        self.effects.push(Effect::Store(change, Receipt(trigger)));
        signal
    }

    pub(super) fn remove_record(&self, name: &Name, principal: &Principal) -> Signal {
        self.store(RecordChange::Remove(ClientRecord::of(name, principal)))
    }

    /// Stores the client's record as it now stands.
    pub(super) fn write_record(&self, client: &Client<H>, standing: &mut StableRecord) -> Signal {
        let holdings = self.config.early_grace.then_some(standing.declared.kinds);
        let record = ClientRecord::of(&client.name, &client.principal).with_holdings(holdings);
        let write = self.store(RecordChange::Insert(record));
        standing.declared.write = Some(write.clone());
        write
    }

    /// Asks storage for a change, unless that has been done and has not failed.
    fn request(&self, client: &Client<H>, standing: &mut StableRecord, on_record: bool) {
        let has_failed = standing
            .last_change
            .as_ref()
            .is_some_and(Signal::has_failed);
        if !on_record {
            client.recorded.store(false, Ordering::SeqCst);
        }
        let is_outdated =
            std::mem::take(&mut standing.is_misleading) || standing.on_record != on_record;
        if self.keeps_records && (is_outdated || has_failed) {
            standing.on_record = on_record;
            standing.last_change = Some(if on_record {
                self.write_record(client, standing)
            } else {
                self.remove_record(&client.name, &client.principal)
            });
        }
    }

    /// Waits until a client that the caller has pinned may be granted state.
    pub(super) async fn put_on_record(&self, client: &Client<H>, claim: Claim) -> Result<()> {
        while !client.recorded.load(Ordering::SeqCst) {
            let pending = {
                let mut standing = client.standing.lock();
                if claim == Claim::Reclaim {
                    // Asked under this lock, so as not to restore what the period's end removed.
                    self.grace.require_reclaiming()?;
                }
                if standing.bars(client) || client.is_evicted() {
                    break;
                }
                self.request(client, &mut standing, true);
                client
                    .recorded
                    .store(standing.is_settled(), Ordering::SeqCst);
                standing.last_change.clone()
            };
            if let Some(pending) = pending.filter(|it| !it.has_succeeded())
                && !pending.wait().await
            {
                return Err(Error::ServerFault);
            }
        }
        Ok(())
    }

    /// Gives what to wait for until that is durable.
    pub(crate) fn take_off_record(&self, client: &Client<H>) -> Option<Signal> {
        let mut standing = client.standing.lock();
        self.request(client, &mut standing, false);
        standing.last_change.clone()
    }

    /// Settles, as the grace period ends, what becomes of the previous run's record of this client's
    /// name. Gives what to wait for until that is durable.
    pub(super) fn purge_record(&self, client: &Client<H>, principal: &Principal) -> Option<Signal> {
        // Held throughout, so that an OPEN is either seen here or puts the client back on record.
        let mut standing = client.standing.lock();
        if client.may_reclaim.load(Ordering::Acquire) {
            let has_reclaimed = !client.owes_reclaim_complete()
                && (client.uses_sessions() || client.tables.lock().holds_granted_files());
            if has_reclaimed {
                return self.forfeit_unreclaimed(client, &mut standing);
            }
            self.request(client, &mut standing, false);
        } else if standing.on_record {
            // Its own record takes the old one's place.
            self.request(client, &mut standing, true);
        } else {
            return Some(self.remove_record(&client.name, principal));
        }
        standing.last_change.clone()
    }

    /// Takes the client off the record if it has no request in flight and `condition` holds.
    pub(crate) fn take_off_record_if(&self, client: &Client<H>, condition: impl FnOnce() -> bool) {
        let mut standing = client.standing.lock();
        if standing.is_off_record() || client.is_retired() {
            return;
        }
        // A request pins and then reads this. So either it is seen here, or it looks again.
        client.recorded.store(false, Ordering::SeqCst);
        if !client.is_pinned() && condition() {
            self.request(client, &mut standing, false);
        }
    }

    /// Keeps a client off the record until further notice. Says whether it is off by now.
    pub(crate) fn bar_from_record(&self, client: &Client<H>) -> bool {
        let mut standing = client.standing.lock();
        standing.revoking = true;
        if !client.is_retired() {
            self.request(client, &mut standing, false);
        }
        standing.is_off_record()
    }

    /// Waits until a client is durably off the record. `None` if that fails, or the client is gone.
    pub(crate) async fn hold_off_record<'a>(
        &self,
        client: &'a Client<H>,
    ) -> Option<OffRecord<'a, H>> {
        let (off_record, removal) = {
            let mut standing = client.standing.lock();
            if client.is_retired() {
                return None;
            }
            standing.held_off += 1;
            self.request(client, &mut standing, false);
            (OffRecord(client), standing.last_change.clone())
        };
        match removal {
            Some(removal) if !removal.wait().await => None,
            _ => Some(off_record),
        }
    }

    /// Follows an acknowledgement, which may have been the last one that the client owed.
    pub(crate) fn return_to_record(&self, client: &Arc<Client<H>>) {
        self.restore_if_due(client, &mut client.standing.lock());
    }

    fn restore_if_due(&self, client: &Arc<Client<H>>, standing: &mut StableRecord) {
        let is_due = !standing.bars(client)
            && !client.owes_reclaim_complete()
            && !client.recorded.load(Ordering::SeqCst)
            && client.tables.lock().holds_granted_files();
        if is_due && let Some(client) = Pinned::new(client.clone()) {
            self.request(&client, standing, true);
            client
                .recorded
                .store(standing.is_settled(), Ordering::SeqCst);
        }
    }

    /// Brings the record of a client whose lease runs into line with what it holds.
    pub(crate) fn review_record(&self, client: &Arc<Client<H>>, revoking: bool, now: Time) {
        let mut standing = client.standing.lock();
        standing.revoking = revoking;
        self.review_declared(client, &mut standing, now);
        let tables = client.tables.lock();
        let (holds_files, serial) = (tables.holds_files(), tables.last_serial());
        drop(tables);
        if holds_files {
            standing.idle = None;
            self.restore_if_due(client, &mut standing);
        } else if !client.uses_sessions() && !self.in_grace() {
            let idle = standing
                .idle
                .filter(|&(last, _)| last == serial)
                .unwrap_or((serial, now));
            standing.idle = Some(idle);
            drop(standing);
            if idle.1 + IDLE_ON_RECORD <= now {
                self.take_off_record_if(client, || !client.holds_files());
            }
        }
    }

    /// Takes 4.0 clients that hold nothing off the record, so that the next start need not wait
    /// for them. Call it before stopping, and then store the effects.
    pub fn prepare_to_stop(&self) {
        if self.in_grace() {
            return;
        }
        for client in self
            .clients
            .values()
            .iter()
            .filter(|client| !client.uses_sessions())
        {
            self.take_off_record_if(client, || !client.holds_files());
        }
    }
}
