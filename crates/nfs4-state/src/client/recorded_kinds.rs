//! Keeping the kinds of state in a client's record ahead of what the client holds.

use std::time::Duration;

use super::{Holdings, StableRecord};
use crate::client::Client;
use crate::sync::{Ordering, Signal};
use crate::{Error, Host, LockKind, Result, StateManager, Time};

/// A kind stays on record for this long after its last use, so that a client which locks and
/// unlocks all the time causes one write.
const LINGER: Duration = Duration::from_secs(5);

/// The kinds in one client's record.
#[derive(Default)]
pub(super) struct RecordedKinds {
    /// What storage will say once it has caught up.
    pub(super) kinds: Holdings,
    /// Those of them that it says whatever becomes of the writes under way.
    durable: Holdings,
    /// Those that it has asked for in this run, as opposed to inherited.
    asked_for: Holdings,
    /// The latest write of the record, until it is seen to have succeeded.
    pub(super) write: Option<Signal>,
    /// In the order of [`Holdings::EACH`].
    last_used: [Time; 4],
}

impl RecordedKinds {
    pub(super) fn inherited(kinds: Holdings) -> Self {
        Self {
            kinds,
            durable: kinds,
            ..Self::default()
        }
    }

    fn catch_up(&mut self) {
        if self.write.take_if(|it| it.has_succeeded()).is_some() {
            self.durable = self.kinds;
        }
    }

    fn note_use(&mut self, used: Holdings, now: Time) {
        for (kind, last) in Holdings::EACH.into_iter().zip(&mut self.last_used) {
            if used.contains(kind) {
                *last = now.max(*last);
            }
        }
    }

    fn recently_used(&self, now: Time) -> Holdings {
        let each = Holdings::EACH.into_iter().zip(self.last_used);
        each.filter(|&(_, last)| now < last + LINGER)
            .fold(Holdings::NONE, |all, (kind, _)| all | kind)
    }
}

impl<H: Host> Client<H> {
    /// Those of `kinds` that it holds now.
    fn held_among(&self, kinds: Holdings) -> Holdings {
        let tables = self.tables.lock();
        let holds = |kind| match kind {
            Holdings::LOCKS => self.activity.ranges.load(Ordering::Relaxed) > 0,
            Holdings::DENY_MODES => self.has_deny_modes(),
            Holdings::READ_DELEGATIONS => tables.has_delegations_for(LockKind::Read),
            _ => tables.has_delegations_for(LockKind::Write),
        };
        let each = Holdings::EACH.into_iter();
        each.filter(|&kind| kinds.contains(kind) && holds(kind))
            .fold(Holdings::NONE, |all, kind| all | kind)
    }
}

impl<H: Host> StateManager<H> {
    /// Waits until a client that the caller has pinned may be granted state of this kind.
    pub(crate) async fn declare(
        &self,
        client: &Client<H>,
        kind: Holdings,
        now: Time,
    ) -> Result<()> {
        while let Some(write) = self.start_declaring(client, kind, now) {
            // Boxed, or every OPEN and LOCK would carry room for the wait.
            if !Box::pin(write.wait()).await {
                return Err(Error::ServerFault);
            }
        }
        Ok(())
    }

    /// A reclaim does not wait. The kind that covers it leaves the record only in a write that
    /// lists this one.
    pub(crate) fn declare_reclaimed(&self, client: &Client<H>, kind: Holdings, now: Time) {
        self.start_declaring(client, kind, now);
    }

    /// Like [`declare`](Self::declare), but gives the write instead of waiting for it.
    pub(crate) fn start_declaring(
        &self,
        client: &Client<H>,
        kind: Holdings,
        now: Time,
    ) -> Option<Signal> {
        if !self.config.early_grace {
            return None;
        }
        let mut standing = client.standing.lock();
        let on_record = standing.on_record;
        let declared = &mut standing.declared;
        declared.catch_up();
        declared.note_use(kind, now);
        let is_under_way = declared.kinds.contains(kind)
            && declared.write.as_ref().is_some_and(|it| !it.has_failed());
        declared.kinds = declared.kinds | kind;
        declared.asked_for = declared.asked_for | kind;
        if !on_record {
            // Whichever write puts it back will list the kind.
            declared.durable = declared.durable | kind;
        }
        if declared.durable.contains(kind) {
            None
        } else if is_under_way {
            declared.write.clone()
        } else {
            Some(self.write_record(client, &mut standing))
        }
    }

    /// Takes out of a client's record the kinds that it has stopped using.
    pub(super) fn review_declared(
        &self,
        client: &Client<H>,
        standing: &mut StableRecord,
        now: Time,
    ) {
        let may_yet_reclaim = self.in_grace()
            && client.may_reclaim.load(Ordering::Acquire)
            && !client.reclaim_complete.load(Ordering::Acquire);
        if !self.config.early_grace || may_yet_reclaim {
            return;
        }
        // A request declares under this lock and stays pinned until its grant. So the pins are
        // read first: either it is seen in flight, or what it was granted is.
        let is_quiet = !client.is_pinned();
        let declared = &mut standing.declared;
        declared.note_use(client.held_among(declared.kinds), now);
        let kept = if is_quiet {
            // Deny modes stay, so that no later OPEN waits for storage.
            declared.recently_used(now) | (declared.asked_for & Holdings::DENY_MODES)
        } else {
            Holdings::ALL
        };
        self.narrow(client, standing, kept);
    }

    /// Takes out of a 4.0 client's record the kinds that it has not reclaimed in time. Gives what to
    /// wait for before they go to others.
    pub(super) fn forfeit_unreclaimed(
        &self,
        client: &Client<H>,
        standing: &mut StableRecord,
    ) -> Option<Signal> {
        if !self.config.early_grace || client.uses_sessions() {
            return None;
        }
        let kept = standing.declared.asked_for;
        self.narrow(client, standing, kept);
        standing
            .declared
            .write
            .clone()
            .filter(|_| standing.on_record)
    }

    /// Also repeats a write that has failed.
    fn narrow(&self, client: &Client<H>, standing: &mut StableRecord, kept: Holdings) {
        let declared = &mut standing.declared;
        declared.catch_up();
        let is_outdated = !kept.contains(declared.kinds)
            || declared.write.as_ref().is_some_and(Signal::has_failed);
        declared.kinds = declared.kinds & kept;
        declared.durable = declared.durable & kept;
        if is_outdated && standing.on_record {
            self.write_record(client, standing);
        }
    }
}
