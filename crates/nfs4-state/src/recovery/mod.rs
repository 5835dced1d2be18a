//! Surviving a restart of the server (RFC 8881 sections 8.4.2 and 8.4.3): the grace period, and who
//! may reclaim in it.
//!
//! A client is *on record*, in stable storage, for as long as it may reclaim. Its record is durable
//! before its first state is granted, and durably gone before any of its state is given to another
//! client; `client/record/` sees to that. With `early_grace` the record also lists kinds of state,
//! each for some files or for any, and durable before its first grant there. A planned stop lists
//! the state itself. Both are *claims*: they hold up the requests that conflict with them.
//!
//! One mutex guards the reclaim list, and 256 the claims by file. No request takes any of them after
//! the period. Start at `grace.rs`, then `early.rs`.

mod any_file;
mod claimant;
mod claims;
mod early;
mod grace;
mod lock_claims;
mod reclaim_status;

use crate::effect::{Effect, EffectQueue};
use crate::sync::{Arc, AtomicBool, FixedState, Ordering, Signal, Trigger};
use crate::types::*;
use early::ClaimsByFile;
use grace::GracePeriod;

pub(crate) use claimant::Claimant;
pub(crate) use reclaim_status::ReclaimStatus;

pub(crate) struct Recovery<H: Host> {
    pub(crate) grace: GracePeriod,
    keeps_records: bool,
    early_grace: bool,
    claims: ClaimsByFile,
    has_claims: AtomicBool,
    effects: Arc<EffectQueue<H>>,
}

impl<H: Host> Recovery<H> {
    pub(crate) fn new(
        config: &Config,
        previous: Option<PreviousRun>,
        effects: Arc<EffectQueue<H>>,
        hasher: FixedState,
        now: Time,
    ) -> Self {
        let keeps_records = previous.is_some();
        let mut previous = previous.unwrap_or_default();
        if !config.early_grace {
            previous.planned_stop = PlannedStop::default();
        }
        let (known, claims) = early::read_claims(previous.clients, previous.planned_stop, hasher);
        Self {
            keeps_records,
            early_grace: config.early_grace,
            has_claims: AtomicBool::new(!known.is_empty()),
            grace: GracePeriod::new(known, previous.lease, now),
            claims,
            effects,
        }
    }

    pub(crate) fn keeps_records(&self) -> bool {
        self.keeps_records
    }

    pub(crate) fn has_early_grace(&self) -> bool {
        self.early_grace
    }

    /// Asks the server to change its records. The signal fires when the change is durable, or fails.
    pub(crate) fn store(&self, change: RecordChange) -> Signal {
        let trigger = Trigger::new();
        let signal = trigger.signal();
        self.effects.push(Effect::Store(change, Receipt(trigger)));
        signal
    }

    pub(crate) fn remove_record(&self, name: &ClientName, principal: &Principal) -> Signal {
        self.store(RecordChange::Remove(ClientRecord::of(name, principal)))
    }

    pub(crate) fn report_end_of_grace(&self) {
        self.effects.push(Effect::GraceEnded);
    }

    /// Frees the claims once the period is over, which can take too long for a request.
    pub(crate) fn tick(&self) {
        if self.grace.is_on() {
            self.grace.awaited().iter().for_each(|it| it.tick());
        } else if self.has_claims.swap(false, Ordering::Relaxed) {
            for stripe in self.claims.iter() {
                let _claims = std::mem::take(&mut *stripe.lock());
            }
        }
    }
}
