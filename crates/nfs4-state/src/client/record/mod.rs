//! Putting one client on record in stable storage, and taking it off. `recovery/mod.rs` has the rules.
//!
//! With `early_grace`, `listing.rs` keeps what the record lists ahead of the client's state.

mod kinds;
mod listing;

use std::collections::BTreeSet;
use std::mem;
use std::time::Duration;

use super::Client;
use crate::recovery::Claimant;
use crate::sync::{AtomicBool, AtomicU32, Mutex, Ordering, Rank, Signal};
use crate::types::*;
use kinds::RecordedKinds;

pub(crate) use kinds::Scope;

/// A 4.0 client cannot say that it is leaving. One that has held nothing for this long goes off the
/// record, so that a client that has unmounted causes no grace period.
const IDLE_ON_RECORD: Duration = Duration::from_secs(3);

pub(super) struct StableRecord {
    /// The record is known to be durable. Set under the mutex, so that OPEN need not take it.
    is_durable: AtomicBool,
    /// The kinds of state that a request has found durable for any file since the last tick. Set
    /// under the mutex, so that further LOCKs and OPENs need not take it.
    durable_kinds: AtomicU32,
    state: Mutex<RecordState>,
}

impl StableRecord {
    pub(super) fn new() -> Self {
        Self {
            is_durable: AtomicBool::new(false),
            durable_kinds: AtomicU32::new(0),
            state: Mutex::new(Rank::StableRecord, RecordState::default()),
        }
    }
}

#[derive(Default)]
struct RecordState {
    /// Whether storage will have the record once it has caught up.
    is_on_record: bool,
    /// The last change that put the client on record or took it off.
    last_change: Option<Signal>,
    kinds: RecordedKinds,
    /// [`RecordDetails::permitted`].
    permitted: BTreeSet<(StoredFile, Permitted)>,
    /// The record lists more than it has to, or an old address. The tick writes it again.
    is_outdated: bool,
    /// The inherited record lists kinds of state, which this run does not keep up to date.
    has_stale_kinds: bool,
    /// One of the client's delegations is about to be revoked.
    is_revoking: bool,
    /// How many [`OffRecord`] guards exist.
    held_off: usize,
    /// The client's idle serial when it was first seen to hold nothing, and when that was.
    idle_since: Option<(Serial, Time)>,
}

impl RecordState {
    fn is_settled(&self) -> bool {
        self.last_change.as_ref().is_none_or(Signal::has_succeeded)
    }

    fn is_off_record(&self) -> bool {
        !self.is_on_record && self.is_settled()
    }
}

/// Keeps a client off the record while it lives.
pub(crate) struct OffRecord<'a>(&'a StableRecord);

impl Drop for OffRecord<'_> {
    fn drop(&mut self) {
        self.0.state.lock().held_off -= 1;
    }
}

impl<H: Host> Client<H> {
    pub(crate) fn is_durably_on_record(&self) -> bool {
        self.record.is_durable.load(Ordering::SeqCst)
    }

    fn set_durable(&self, is_durable: bool) {
        self.record.is_durable.store(is_durable, Ordering::SeqCst);
    }

    /// Whether the client's state can go to others, with no risk that it reclaims after a restart.
    pub(crate) fn is_off_record(&self) -> bool {
        self.record.state.lock().is_off_record()
    }

    /// Whether storage will have its record once it has caught up.
    pub(crate) fn is_on_record(&self) -> bool {
        self.record.state.lock().is_on_record
    }

    pub(crate) fn last_record_change(&self) -> Option<Signal> {
        self.record.state.lock().last_change.clone()
    }

    /// Until it has acknowledged a revocation, a client must not reclaim anything.
    fn must_stay_off(&self, state: &RecordState) -> bool {
        state.is_revoking || state.held_off > 0 || self.stateids.forbids_reclaim()
    }

    fn write_record(&self, state: &mut RecordState) -> Signal {
        state.is_outdated = false;
        state.kinds.write(|kinds| {
            let mut record = ClientRecord::of(&self.name, &self.principal);
            if self.recovery.has_early_grace() {
                let details = RecordDetails {
                    address: self.address,
                    kinds: kinds.clone(),
                    permitted: state.permitted.clone(),
                };
                record = details.add_to(record);
            }
            self.recovery.store(RecordChange::Insert(record))
        })
    }

    /// Asks storage to have the record or not, unless that has been asked and has not failed.
    fn set_on_record(&self, is_wanted: bool, state: &mut RecordState) {
        let has_failed = state.last_change.as_ref().is_some_and(Signal::has_failed);
        if !is_wanted {
            self.set_durable(false);
        }
        let is_outdated = mem::take(&mut state.has_stale_kinds) || state.is_on_record != is_wanted;
        if self.recovery.keeps_records() && (is_outdated || has_failed) {
            state.is_on_record = is_wanted;
            state.last_change = Some(match is_wanted {
                true => self.write_record(state),
                false => self.recovery.remove_record(&self.name, &self.principal),
            });
        }
    }

    /// Takes over the previous run's record, if that is this client's.
    pub(super) fn inherit_record(&self) {
        let inherit = |Claimant {
                           details,
                           lists_kinds,
                           ..
                       }: &Claimant| {
            let mut state = self.record.state.lock();
            state.is_on_record = true;
            state.kinds = RecordedKinds::inherited(details.kinds.clone(), !self.uses_sessions());
            state.permitted = details.permitted.clone();
            state.is_outdated = details.address != self.address;
            state.has_stale_kinds = *lists_kinds && !self.recovery.has_early_grace();
        };
        let grace = &self.recovery.grace;
        grace.recognise(&self.name, &self.principal, &self.reclaim, inherit);
    }

    /// Waits until this client, which the caller has pinned, may be granted state.
    pub(crate) async fn put_on_record(&self, claim: Claim) -> Result<()> {
        while !self.is_durably_on_record() {
            let pending = {
                let mut state = self.record.state.lock();
                if claim == Claim::Reclaim {
                    // Checked under this lock, so as not to restore a record that the end of the
                    // grace period has removed.
                    self.recovery.grace.require_reclaiming()?;
                }
                if self.must_stay_off(&state) || self.lease.is_evicted() {
                    break;
                }
                self.set_on_record(true, &mut state);
                self.set_durable(state.is_settled());
                state.last_change.clone()
            };
            if let Some(pending) = pending.filter(|it| !it.has_succeeded())
                && !pending.wait().await
            {
                return Err(Error::ServerFault);
            }
        }
        Ok(())
    }

    /// The signal fires when the removal is durable.
    pub(crate) fn take_off_record(&self) -> Option<Signal> {
        let mut state = self.record.state.lock();
        self.set_on_record(false, &mut state);
        state.last_change.clone()
    }

    /// Takes the client off the record if it has no request in flight and `condition` holds.
    pub(crate) fn take_off_record_if(&self, condition: impl FnOnce() -> bool) {
        let mut state = self.record.state.lock();
        if state.is_off_record() || self.lease.is_retired() {
            return;
        }
        // A request pins and then reads this flag. So either its pin is seen here, or it sees the
        // flag cleared and puts the client back on record.
        self.set_durable(false);
        if !self.lease.is_pinned() && condition() {
            self.set_on_record(false, &mut state);
        }
    }

    /// Keeps the client off the record until the tick finds no revocation due. Says whether the
    /// record is durably gone by now.
    pub(crate) fn prepare_revocation(&self) -> bool {
        let mut state = self.record.state.lock();
        state.is_revoking = true;
        if !self.lease.is_retired() {
            self.set_on_record(false, &mut state);
        }
        state.is_off_record()
    }

    /// Waits until the client is durably off the record. `None` if that fails, or the client is gone.
    pub(crate) async fn hold_off_record(&self) -> Option<OffRecord<'_>> {
        let (off_record, removal) = {
            let mut state = self.record.state.lock();
            if self.lease.is_retired() {
                return None;
            }
            state.held_off += 1;
            self.set_on_record(false, &mut state);
            (OffRecord(&self.record), state.last_change.clone())
        };
        match removal {
            Some(removal) if !removal.wait().await => None,
            _ => Some(off_record),
        }
    }

    /// Puts the client back on record, if it has now acknowledged every revocation.
    pub(crate) fn return_to_record(&self) {
        self.restore_if_due(&mut self.record.state.lock());
    }

    fn restore_if_due(&self, state: &mut RecordState) {
        let is_due = !self.must_stay_off(state)
            && !self.reclaim.owes_reclaim_complete()
            && !self.is_durably_on_record()
            && self.stateids.holds_granted_files();
        if is_due {
            self.lease.while_pinned(|| {
                self.set_on_record(true, state);
                self.set_durable(state.is_settled());
            });
        }
    }

    /// As the grace period ends, removes or replaces the previous run's record of this client's
    /// name, which `principal` made. The signal fires when the outcome is durable.
    pub(crate) fn settle_old_record(&self, principal: &Principal) -> Option<Signal> {
        // Held throughout, so that an OPEN is either seen here or puts the client back on record.
        let mut state = self.record.state.lock();
        if self.reclaim.may_reclaim() {
            state.is_outdated |= state.kinds.forfeit_inherited();
            let has_reclaimed = match self.uses_sessions() {
                true => self.reclaim.is_complete(),
                false => self.may_be_opening() || self.stateids.holds_granted_files(),
            };
            if has_reclaimed {
                return self.write_forfeited(&mut state);
            }
            self.set_on_record(false, &mut state);
        } else if state.is_on_record {
            // This client's own record takes the old one's place.
            self.set_on_record(true, &mut state);
        } else {
            return Some(self.recovery.remove_record(&self.name, principal));
        }
        state.last_change.clone()
    }

    /// Whether an OPEN that early grace has admitted may be in flight. A later one takes the mutex,
    /// which the caller holds.
    fn may_be_opening(&self) -> bool {
        self.set_durable(false);
        self.recovery.has_early_grace() && self.lease.is_pinned()
    }

    /// For the tick: brings the record of a client with a live lease into line with its state.
    pub(crate) fn review_record(&self, is_revoking: bool, now: Time) {
        self.narrow_record(now);
        let mut state = self.record.state.lock();
        state.is_revoking = is_revoking;
        let Some(serial) = self.stateids.idle_serial() else {
            state.idle_since = None;
            return self.restore_if_due(&mut state);
        };
        if !self.uses_sessions() && !self.recovery.grace.is_on() {
            state.idle_since.take_if(|&mut (last, _)| last != serial);
            let (_, since) = *state.idle_since.get_or_insert((serial, now));
            drop(state);
            if since + IDLE_ON_RECORD <= now {
                self.take_off_record_if(|| !self.stateids.holds_files());
            }
        }
    }
}
