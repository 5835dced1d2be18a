//! Surviving a restart of the server (RFC 8881 sections 8.4.2 and 8.4.3): the grace period, and who
//! may reclaim in it.
//!
//! A client is *on record*, in stable storage, for as long as it may reclaim. Its record is durable
//! before its first state is granted, and durably gone before any of its state is given to another
//! client; `client/stable_record.rs` sees to that. With `early_grace` the record also lists kinds of
//! state, each durable before its first grant.
//!
//! One mutex guards the reclaim list, and no request takes it after the period. Start at `grace.rs`.

mod early;
mod grace;
mod reclaim_status;

use std::collections::HashSet;

use crate::effect::{Effect, EffectQueue};
use crate::sync::{Arc, FixedState, Mutex, Rank, Signal, Striped, Trigger};
use crate::types::*;
use early::CreatedFiles;
use grace::GracePeriod;

pub(crate) use reclaim_status::ReclaimStatus;

pub(crate) struct Recovery<H: Host> {
    pub(crate) grace: GracePeriod,
    keeps_records: bool,
    early_grace: bool,
    created: CreatedFiles,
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
        Self {
            keeps_records: previous.is_some(),
            early_grace: config.early_grace,
            grace: GracePeriod::new(previous.unwrap_or_default(), now),
            created: Striped::new(hasher, || Mutex::new(Rank::Leaf, HashSet::new())),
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

    /// Frees what only the grace period needed, and tells the server of its end.
    pub(crate) fn finish_grace(&self) {
        for stripe in self.created.iter() {
            *stripe.lock() = HashSet::new();
        }
        self.effects.push(Effect::GraceEnded);
    }
}
