//! Sends recalls and remembers them. It is called under a file's mutex, and takes no lock.

use std::time::Duration;

use super::Delegation;
use super::backoff::Backoff;
use crate::effect::{Effect, EffectQueue, Recall};
use crate::sync::{Arc, AtomicU64, FixedState, Ordering::Relaxed, SegQueue, Striped, spread};
use crate::types::{FileKey, Host, StateId, Time};

/// How long after a conflict a file is not delegated again.
const CONTENDED_FOR: Duration = Duration::from_secs(30);
const REMEMBERED_FILES: usize = spread(1 << 14);

pub(crate) struct Recalls<H: Host> {
    effects: Arc<EffectQueue<H>>,
    /// Recalled delegations, and since when, for the tick to revoke if they are not returned.
    pending: SegQueue<(StateId, Time)>,
    /// By a hash of the file, so that it outlasts the file's state. Files that share an entry only
    /// cost each other a delegation.
    contended_until: Striped<AtomicU64, REMEMBERED_FILES>,
    pub(crate) backoff: Backoff,
}

impl<H: Host> Recalls<H> {
    pub(crate) fn new(effects: Arc<EffectQueue<H>>, hasher: FixedState) -> Self {
        Self {
            effects,
            pending: SegQueue::default(),
            backoff: Backoff::new(hasher.clone()),
            contended_until: Striped::new(hasher, AtomicU64::default),
        }
    }

    pub(super) fn note_conflict(&self, file: FileKey, now: Time) {
        let until = (now + CONTENDED_FOR).as_millis();
        self.contended_until.of(file).store(until, Relaxed);
    }

    pub(crate) fn had_recent_conflict(&self, file: FileKey, now: Time) -> bool {
        now.as_millis() < self.contended_until.of(file).load(Relaxed)
    }

    pub(super) fn send(&self, delegation: &Delegation<H>, now: Time) {
        let stateid = delegation.stateid();
        self.add_pending(stateid, now);
        self.effects.push(Effect::Recall(Recall {
            client: delegation.client,
            stateid,
            handle: delegation.handle.clone(),
            referring: delegation.granted_by,
        }));
    }

    pub(crate) fn add_pending(&self, stateid: StateId, since: Time) {
        self.pending.push((stateid, since));
    }

    /// Recalls that are added meanwhile are left for the next call.
    pub(crate) fn take_pending(&self) -> impl Iterator<Item = (StateId, Time)> {
        (0..self.pending.len()).map_while(|_| self.pending.pop())
    }
}
