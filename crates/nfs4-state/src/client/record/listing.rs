//! What a client's record lists, with `early_grace`: widened before a grant, and narrowed by the tick.

use std::collections::BTreeSet;

use super::kinds::{KindStatus, MOST_FILES, Scope};
use super::{Client, RecordState};
use crate::file::FileRef;
use crate::sync::{Ordering, Signal};
use crate::types::*;

/// The most opens whose permissions one record keeps.
const MOST_PERMITTED: usize = 1024;

async fn until_durable(start_write: impl Fn() -> Option<Signal>) -> Result<()> {
    while let Some(write) = start_write() {
        // Boxed, or every OPEN and LOCK would carry room for the wait.
        if !Box::pin(write.wait()).await {
            return Err(Error::ServerFault);
        }
    }
    Ok(())
}

impl<H: Host> Client<H> {
    /// Waits until this client, which the caller has pinned, may be granted state of this kind.
    pub(crate) async fn record_kind(&self, kind: Holdings, scope: Scope, now: Time) -> Result<()> {
        until_durable(|| self.start_recording_kind(kind, scope, now)).await
    }

    /// The same for deny modes, which are always listed for any file.
    pub(crate) async fn record_deny_modes(&self, now: Time) -> Result<()> {
        until_durable(|| self.start_recording_anywhere(Holdings::DENY_MODES, now)).await
    }

    /// Like [`record_kind`](Self::record_kind), but gives the write to wait for. A reclaim need not
    /// wait: the kind that covers it leaves the record only in a write that lists this kind.
    pub(crate) fn start_recording_kind(
        &self,
        kind: Holdings,
        scope: Scope,
        now: Time,
    ) -> Option<Signal> {
        self.widen(kind, |it| it.kinds.add(kind, scope, it.is_on_record, now))
    }

    /// The same for any file.
    pub(crate) fn start_recording_anywhere(&self, kinds: Holdings, now: Time) -> Option<Signal> {
        self.widen(kinds, |it| {
            it.kinds.add_any_file(kinds, it.is_on_record, now)
        })
    }

    /// Whether a request for these kinds needs nothing of the record.
    #[inline]
    pub(crate) fn is_recorded_anywhere(&self, kinds: Holdings) -> bool {
        let bits = u32::from(kinds.bits());
        !self.recovery.has_early_grace()
            || self.record.durable_kinds.load(Ordering::SeqCst) & bits == bits
    }

    fn widen(
        &self,
        kinds: Holdings,
        add: impl FnOnce(&mut RecordState) -> KindStatus,
    ) -> Option<Signal> {
        if self.is_recorded_anywhere(kinds) {
            return None;
        }
        let state = &mut *self.record.state.lock();
        match add(state) {
            KindStatus::Durable => {
                let anywhere = kinds & state.kinds.durable_for_any_file();
                (self.record.durable_kinds).fetch_or(anywhere.bits().into(), Ordering::SeqCst);
                None
            }
            KindStatus::BeingWritten(write) => Some(write),
            KindStatus::NeedsWrite => Some(self.write_record(state)),
        }
    }

    /// Records that these users have `file` open, so that they can reclaim it whatever its
    /// permissions are by then. Gives the write to wait for.
    pub(crate) fn record_permitted(&self, file: FileKey, users: &[Permitted]) -> Option<Signal> {
        let seen = &mut Vec::new();
        let state = &mut *self.record.state.lock();
        // The tick passes over a busy client, whose list would fill up with closed files.
        if !self.may_yet_reclaim() {
            self.drop_closed_files(state, seen);
        }
        let before = state.permitted.len();
        let users = users.iter().take(MOST_PERMITTED.saturating_sub(before));
        state.permitted.extend(users.map(|&it| (file.into(), it)));
        if !state.is_on_record {
            None
        } else if state.permitted.len() > before || state.kinds.has_failed() {
            Some(self.write_record(state))
        } else {
            state.kinds.latest_write()
        }
    }

    /// `seen` must outlive the record's guard, since no file may be freed under a mutex.
    fn drop_closed_files(&self, state: &mut RecordState, seen: &mut Vec<FileRef<H>>) {
        let before = state.permitted.len();
        state
            .permitted
            .retain(|it| self.stateids.holds(it.0.into(), seen));
        state.is_outdated |= state.permitted.len() < before;
    }

    fn may_yet_reclaim(&self) -> bool {
        self.recovery.grace.is_on() && self.reclaim.may_reclaim() && !self.reclaim.is_complete()
    }

    /// For the tick. The client's locks and delegations are read without the record's mutex, since that
    /// can take long.
    pub(super) fn narrow_record(&self, now: Time) {
        if !self.recovery.has_early_grace() {
            return;
        }
        let kinds = self.begin_narrowing(now);
        let held = kinds
            .iter()
            .filter_map(|kind| Some((kind, self.files_with(kind)?)));
        let held = Vec::from_iter(held);

        let state = &mut *self.record.state.lock();
        for (kind, files) in held {
            state.is_outdated |= state.kinds.end_review(kind, files);
        }
        if state.is_on_record && (state.is_outdated || state.kinds.has_failed()) {
            self.write_record(state);
        }
    }

    /// Gives the kinds to narrow.
    fn begin_narrowing(&self, now: Time) -> Holdings {
        let seen = &mut Vec::new();
        let state = &mut *self.record.state.lock();
        self.record.durable_kinds.store(0, Ordering::SeqCst);
        // From here on a request needs this lock to add its kind, which calls the narrowing off. An
        // earlier one stays pinned until its grant: either it is seen in flight, or its grant is seen.
        if self.may_yet_reclaim() || self.lease.is_pinned() {
            return Holdings::NONE;
        }
        state.is_outdated |= state.kinds.drop_inherited_deny_modes();
        self.drop_closed_files(state, seen);
        let stateids = &self.stateids;
        let amounts = [
            (Holdings::LOCKS, stateids.range_count()),
            (
                Holdings::READ_DELEGATIONS,
                stateids.file_delegation_count(LockKind::Read),
            ),
            (
                Holdings::WRITE_DELEGATIONS,
                stateids.file_delegation_count(LockKind::Write),
            ),
        ];
        let due =
            (amounts.into_iter()).filter(|&(kind, held)| state.kinds.begin_review(kind, held, now));
        due.map(|(kind, _)| kind).collect()
    }

    /// `None` for too many.
    fn files_with(&self, kind: Holdings) -> Option<BTreeSet<FileHash>> {
        let files = match kind {
            Holdings::LOCKS => self.stateids.locked_files(MOST_FILES)?,
            Holdings::READ_DELEGATIONS => self.stateids.delegated_files(LockKind::Read),
            _ => self.stateids.delegated_files(LockKind::Write),
        };
        (files.len() <= MOST_FILES).then(|| files.into_iter().map(FileHash::from).collect())
    }

    /// Writes a 4.0 client's record without what it has not reclaimed in time. Such state may go to other
    /// clients once the signal has fired.
    pub(super) fn write_forfeited(&self, state: &mut RecordState) -> Option<Signal> {
        if !self.recovery.has_early_grace() || self.uses_sessions() || !state.is_on_record {
            return None;
        }
        if state.is_outdated || state.kinds.has_failed() {
            self.write_record(state);
        }
        state.kinds.latest_write()
    }
}
