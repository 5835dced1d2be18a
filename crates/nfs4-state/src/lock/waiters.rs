//! The queue for a file's blocking locks (RFC 8881 section 9.6).
//!
//! Clients poll, so the server cannot hand a lock over. A lock that comes free is offered to the
//! first waiter instead: for a short time, it is denied to the waiters behind. A client does not
//! say when a waiter has gone, so after one offer has been missed, the lock is open to all.

use std::time::Duration;

use super::range_table::{ListedLock, RangeTable};
use crate::effect::{Effect, EffectQueue};
use crate::sync::{Signal, Trigger};
use crate::types::{ClientId, Conflict, Host, LockKind, LockOwner, Range, Serial, Time};

/// Further waiters poll without a place in the queue.
const LONGEST_QUEUE: usize = 1024;

/// How long a waiter has to take up an offer, once it can know of it.
const RESPONSE_TIME: Duration = Duration::from_secs(2);

/// The lock that an owner asks for.
#[derive(Clone, Copy)]
pub(crate) struct LockSpec<'a> {
    pub(crate) owner: &'a LockOwner,
    pub(crate) range: Range,
    pub(crate) kind: LockKind,
}

/// The further facts about a blocking request that the queue needs.
pub(crate) struct BlockingLock<'a, H: Host> {
    pub(crate) open: Serial,
    /// Present if the client takes CB_NOTIFY_LOCK.
    pub(crate) notify: Option<&'a H::Handle>,
}

struct Waiter<H: Host> {
    owner: LockOwner,
    range: Range,
    kind: LockKind,
    open: Serial,
    notify: Option<H::Handle>,
    polled: Time,
    /// Without another poll by then, the place is lost.
    kept_until: Time,
    offer_lasts: Duration,
    state: WaiterState,
}

enum WaiterState {
    Waiting {
        on_offer: Trigger,
    },
    /// Releasing a lock reads no clock, so the offer's end is set when the time is next known.
    Offered {
        until: Option<Time>,
        /// Whether the lock is denied to the waiters behind.
        is_exclusive: bool,
    },
}

impl<H: Host> Waiter<H> {
    fn is(&self, spec: LockSpec<'_>) -> bool {
        (self.range, self.kind) == (spec.range, spec.kind) && self.owner == *spec.owner
    }

    fn has_exclusive_offer(&self) -> bool {
        matches!(self.state, WaiterState::Offered { is_exclusive, .. } if is_exclusive)
    }

    fn is_waiting(&self) -> bool {
        matches!(self.state, WaiterState::Waiting { .. })
    }

    fn offer(&mut self, is_exclusive: bool, effects: &EffectQueue<H>) {
        self.state = WaiterState::Offered {
            until: None,
            is_exclusive,
        };
        if let Some(handle) = self.notify.clone() {
            let owner = self.owner.clone();
            effects.push(Effect::NotifyLock { owner, handle });
        }
    }

    fn competes_with(&self, spec: LockSpec<'_>) -> bool {
        self.range.overlaps(spec.range)
            && self.kind.excludes(spec.kind)
            && self.owner != *spec.owner
    }

    fn is_grantable(&self, held: &RangeTable) -> bool {
        held.conflict(&self.owner, self.range, self.kind).is_none()
    }
}

#[derive_where::derive_where(Default)]
pub(super) struct Waiters<H: Host>(Vec<Waiter<H>>);

impl<H: Host> Waiters<H> {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn listed(&self) -> impl Iterator<Item = ListedLock> {
        (self.0.iter()).map(|it| ListedLock::new(it.owner.clone(), it.range, it.kind))
    }

    /// Drops the waiters that have stopped polling or missed an offer. Says whether there were any.
    pub(super) fn drop_overdue(
        &mut self,
        now: Time,
        held: &RangeTable,
        effects: &EffectQueue<H>,
    ) -> bool {
        let (before, mut has_kept_others_out) = (self.0.len(), false);
        self.0.retain_mut(|waiter| {
            let until = match &mut waiter.state {
                WaiterState::Waiting { .. } => waiter.kept_until,
                WaiterState::Offered { until, .. } => {
                    *until.get_or_insert(waiter.kept_until.min(now + waiter.offer_lasts))
                }
            };
            has_kept_others_out |= until < now && waiter.has_exclusive_offer();
            now <= until
        });
        if has_kept_others_out {
            // The other waiters may have gone too. Any that misses this offer loses its place.
            let rest = self.0.iter_mut();
            rest.filter(|it| it.is_waiting() && it.is_grantable(held))
                .for_each(|waiter| waiter.offer(false, effects));
        }
        self.0.len() < before
    }

    /// Offers each free range to the first waiter for it.
    pub(super) fn offer(&mut self, held: &RangeTable, effects: &EffectQueue<H>) {
        let mut offered = RangeTable::default();
        for waiter in &mut self.0 {
            let is_candidate = waiter.is_waiting() || waiter.has_exclusive_offer();
            if is_candidate && waiter.is_grantable(&offered) && waiter.is_grantable(held) {
                offered.lock(&waiter.owner, waiter.range, waiter.kind);
                if waiter.is_waiting() {
                    waiter.offer(true, effects);
                }
            }
        }
    }

    /// An offer to an earlier waiter that conflicts with `spec`.
    pub(super) fn earlier_offer(&self, spec: LockSpec<'_>, held: &RangeTable) -> Option<Conflict> {
        let mut ahead = self.0.iter().take_while(|waiter| !waiter.is(spec));
        let first = ahead.find(|it| {
            it.has_exclusive_offer() && it.competes_with(spec) && it.is_grantable(held)
        })?;
        let owner = Some(first.owner.clone());
        Some(Conflict::new(first.range, first.kind, owner))
    }

    /// Takes or keeps a place. The signal fires when the lock is offered.
    pub(super) fn wait(
        &mut self,
        spec: LockSpec<'_>,
        blocking: BlockingLock<'_, H>,
        lease: Duration,
        now: Time,
    ) -> Option<Signal> {
        let place = self.0.iter().position(|waiter| waiter.is(spec));
        // A client that gets no CB_NOTIFY_LOCK learns of an offer at its next poll, and backs off.
        let next_poll = match (blocking.notify, place) {
            (None, Some(place)) => 2 * now.since(self.0[place].polled),
            _ => Duration::ZERO,
        };
        // Another request of the owner may be waiting for this place's signal, and must not be woken.
        let vacant = WaiterState::Offered {
            until: None,
            is_exclusive: false,
        };
        let earlier = place.map(|place| std::mem::replace(&mut self.0[place].state, vacant));
        let on_offer = match earlier {
            Some(WaiterState::Waiting { on_offer }) => on_offer,
            _ => Trigger::new(),
        };
        let signal = on_offer.signal();
        let waiter = Waiter {
            owner: spec.owner.clone(),
            range: spec.range,
            kind: spec.kind,
            open: blocking.open,
            notify: blocking.notify.cloned(),
            polled: now,
            kept_until: now + lease,
            offer_lasts: RESPONSE_TIME + next_poll,
            state: WaiterState::Waiting { on_offer },
        };
        match place {
            Some(place) => self.0[place] = waiter,
            None if self.0.len() < LONGEST_QUEUE => self.0.push(waiter),
            None => return None,
        }
        Some(signal)
    }

    /// Gives up the place of `spec`, and says whether it had one.
    pub(super) fn leave(&mut self, spec: LockSpec<'_>) -> bool {
        let place = self.0.iter().position(|waiter| waiter.is(spec));
        place.map(|place| self.0.remove(place)).is_some()
    }

    /// Gives up the places taken through an open, and says whether there were any.
    pub(super) fn close(&mut self, client: ClientId, open: Serial) -> bool {
        let before = self.0.len();
        self.0
            .retain(|waiter| (waiter.owner.client, waiter.open) != (client, open));
        self.0.len() < before
    }
}
