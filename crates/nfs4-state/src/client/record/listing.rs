//! What a client's record lists, with `early_grace`: widened before a grant, and narrowed by the tick.

use super::kinds::{KindStatus, MOST_FILES, Scope};
use super::{Client, RecordState};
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
        let state = &mut *self.record.state.lock();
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

    pub(super) fn narrow_record(&self, state: &mut RecordState, now: Time) {
        if !self.recovery.has_early_grace() {
            return;
        }
        self.record.durable_kinds.store(0, Ordering::SeqCst);
        let may_yet_reclaim = self.recovery.grace.is_on()
            && self.reclaim.may_reclaim()
            && !self.reclaim.is_complete();
        // From here on a request needs this lock to add its kind. An earlier one stays pinned until
        // its grant. So the pins are read first: either it is seen in flight, or its grant is seen.
        let may_narrow = !may_yet_reclaim && !self.lease.is_pinned();
        let has_narrowed =
            may_narrow && (self.narrow_kinds(state, now) | self.narrow_permitted(state));
        if state.is_on_record && (has_narrowed || state.has_old_address || state.kinds.has_failed())
        {
            self.write_record(state);
        }
    }

    fn narrow_kinds(&self, RecordState { kinds, .. }: &mut RecordState, now: Time) -> bool {
        // Deny modes stay once they are used, so that no later OPEN waits for storage.
        let mut has_narrowed = kinds.drop_inherited(Holdings::DENY_MODES);
        let (stateids, listed) = (&self.stateids, kinds.listed_kinds());
        if listed.contains(Holdings::LOCKS) {
            let files = || stateids.locked_files(MOST_FILES);
            has_narrowed |= kinds.review(Holdings::LOCKS, stateids.range_count(), files, now);
        }
        for kind in [LockKind::Read, LockKind::Write] {
            let (holding, held) = (
                Holdings::delegations(kind),
                stateids.file_delegation_count(kind),
            );
            if listed.contains(holding) {
                let files = || (held <= MOST_FILES).then(|| stateids.delegated_files(kind));
                has_narrowed |= kinds.review(holding, held, files, now);
            }
        }
        has_narrowed
    }

    fn narrow_permitted(&self, RecordState { permitted, .. }: &mut RecordState) -> bool {
        let before = permitted.len();
        permitted.retain(|&(file, _)| self.stateids.holds(file.into()));
        permitted.len() < before
    }

    /// Drops the kinds that a 4.0 client has not reclaimed in time. Such state may go to other
    /// clients once the signal has fired.
    pub(super) fn forfeit_unreclaimed_kinds(&self, state: &mut RecordState) -> Option<Signal> {
        if !self.recovery.has_early_grace() || self.uses_sessions() || !state.is_on_record {
            return None;
        }
        if state.kinds.drop_inherited(Holdings::ALL) || state.kinds.has_failed() {
            self.write_record(state);
        }
        state.kinds.latest_write()
    }
}
