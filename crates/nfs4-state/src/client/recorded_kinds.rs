//! The kinds of state in a client's record, with `early_grace`. The record lists a kind before the
//! client is granted any state of it. The record's mutex guards them.

use std::time::Duration;

use crate::sync::Signal;
use crate::types::{Holdings, Time};

/// A kind stays on record for this long after its last use, so that a client which locks and
/// unlocks all the time causes one write.
const LINGER: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct RecordedKinds {
    /// The kinds that storage will list once it has caught up.
    listed: Holdings,
    /// The kinds that storage lists even if the writes in progress fail.
    durable: Holdings,
    /// The kinds that the client has asked for in this run, as opposed to inherited.
    asked_for: Holdings,
    /// The latest write of the record, until it is seen to have succeeded.
    write: Option<Signal>,
    /// By [`Holdings::index`].
    last_used: [Time; 4],
}

/// Whether storage lists a kind.
pub(super) enum KindStatus {
    Durable,
    BeingWritten(Signal),
    NeedsWrite,
}

impl RecordedKinds {
    pub(super) fn inherited(kinds: Holdings) -> Self {
        Self {
            listed: kinds,
            durable: kinds,
            ..Self::default()
        }
    }

    /// Passes the kinds to `store`, and remembers that write.
    pub(super) fn write(&mut self, store: impl FnOnce(Holdings) -> Signal) -> Signal {
        self.write.insert(store(self.listed)).clone()
    }

    pub(super) fn latest_write(&self) -> Option<Signal> {
        self.write.clone()
    }

    pub(super) fn asked_for(&self) -> Holdings {
        self.asked_for
    }

    fn catch_up(&mut self) {
        if self.write.take_if(|it| it.has_succeeded()).is_some() {
            self.durable = self.listed;
        }
    }

    fn note_use(&mut self, used: Holdings, now: Time) {
        for (kind, last) in Holdings::ALL.iter().zip(&mut self.last_used) {
            if used.contains(kind) {
                *last = now.max(*last);
            }
        }
    }

    pub(super) fn add(&mut self, kind: Holdings, is_on_record: bool, now: Time) -> KindStatus {
        self.catch_up();
        self.note_use(kind, now);
        let was_listed = self.listed.contains(kind);
        self.listed |= kind;
        self.asked_for |= kind;
        if !is_on_record {
            // Any write that puts the client back on record will list the kind.
            self.durable |= kind;
        }
        match &self.write {
            _ if self.durable.contains(kind) => KindStatus::Durable,
            Some(it) if was_listed && !it.has_failed() => KindStatus::BeingWritten(it.clone()),
            _ => KindStatus::NeedsWrite,
        }
    }

    /// Notes the kinds that the client holds now, and gives the kinds to keep on record.
    pub(super) fn in_use(&mut self, held: Holdings, now: Time) -> Holdings {
        self.note_use(held & self.listed, now);
        let recent = Holdings::matching(|kind| now < self.last_used[kind.index()] + LINGER);
        // Deny modes stay, so that no later OPEN waits for storage.
        recent | (self.asked_for & Holdings::DENY_MODES)
    }

    /// Drops all but the `kept` kinds. Says whether the record needs a write, as it also does after
    /// a failed one.
    pub(super) fn narrow(&mut self, kept: Holdings) -> bool {
        self.catch_up();
        let is_outdated =
            !kept.contains(self.listed) || self.write.as_ref().is_some_and(Signal::has_failed);
        self.listed &= kept;
        self.durable &= kept;
        is_outdated
    }
}
