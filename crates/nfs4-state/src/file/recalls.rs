//! Recalling the delegations that stand in someone's way.

use std::hash::BuildHasher;
use std::ops::DerefMut;
use std::time::Duration;

use foldhash::fast::FixedState;

use super::delegation::{Delegation, Phase};
use crate::file::FileState;
use crate::sync::{Arc, AtomicU64, Ordering, Trigger, spread};
use crate::{
    Caller, ClientId, Effect, Error, FileKey, Host, LockKind, Result, SessionId, StateId,
    StateManager, Time,
};

/// How long after a recall a file is not delegated again.
const COOLING_OFF: Duration = Duration::from_secs(30);
const REMEMBERED_RECALLS: usize = spread(1 << 14);

/// The arguments of CB_RECALL.
#[non_exhaustive]
pub struct Recall<H: Host> {
    /// The client to call.
    pub client: ClientId,
    /// The delegation.
    pub stateid: StateId,
    /// Its file.
    pub handle: H::Handle,
    /// The request that granted it, whose reply the recall may overtake. `None` in 4.0.
    pub referring: Option<ReferringCall>,
}

/// A request of a session (RFC 8881 section 2.10.6.3).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReferringCall {
    /// `rcl_sessionid`.
    pub session: SessionId,
    /// `rc_slotid`.
    pub slot: u32,
    /// `rc_sequenceid`.
    pub sequence: u32,
}

impl ReferringCall {
    pub(super) fn of<H: Host>(caller: Caller<'_, H>) -> Option<Self> {
        let Caller::Session(slot) = caller else {
            return None;
        };
        let result = slot.result();
        Some(Self {
            session: result.session,
            slot: result.slot,
            sequence: result.sequence,
        })
    }
}

/// Outlasts the files' state. Files that share an entry only cost each other a delegation.
pub(crate) struct RecentRecalls {
    hasher: FixedState,
    until: Box<[AtomicU64]>,
}

impl RecentRecalls {
    pub(crate) fn new(hasher: FixedState) -> Self {
        Self {
            hasher,
            until: (0..REMEMBERED_RECALLS).map(|_| AtomicU64::new(0)).collect(),
        }
    }

    fn entry(&self, file: FileKey) -> &AtomicU64 {
        &self.until[self.hasher.hash_one(file) as usize % REMEMBERED_RECALLS]
    }

    fn add(&self, file: FileKey, now: Time) {
        self.entry(file)
            .store((now + COOLING_OFF).as_millis(), Ordering::Relaxed);
    }

    pub(super) fn includes(&self, file: FileKey, now: Time) -> bool {
        now.as_millis() < self.entry(file).load(Ordering::Relaxed)
    }
}

impl<H: Host> StateManager<H> {
    /// Recalls what conflicts with `client` using the file as `usage`. Hands the file back, still
    /// locked, if nothing is in the way; gives `None` if the way is clear now but the lock was let
    /// go; and otherwise fails with `Delay`.
    pub(crate) fn pass_delegations<G: DerefMut<Target = FileState<H>>>(
        &self,
        mut file: G,
        client: Option<ClientId>,
        usage: LockKind,
        now: Time,
    ) -> Result<Option<G>> {
        if file.delegations.is_empty()
            || (usage == LockKind::Read && !file.delegations.has_writer())
        {
            return Ok(Some(file));
        }
        let holders = self.start_recalls(&mut file, |holder| Some(holder) != client, now);
        if holders.is_empty() {
            return Ok(Some(file));
        }
        drop(file);
        let remaining = holders
            .into_iter()
            .filter(|&holder| !self.expire(holder, now))
            .count();
        if remaining == 0 {
            Ok(None)
        } else {
            Err(Error::Delay)
        }
    }

    /// Gives those of the chosen clients that still hold a delegation.
    fn start_recalls(
        &self,
        file: &mut FileState<H>,
        chosen: impl Fn(ClientId) -> bool,
        now: Time,
    ) -> Vec<ClientId> {
        let mut holders = Vec::new();
        for (delegation, phase) in file.delegations.0.values_mut() {
            if chosen(delegation.client) && self.start_recall(delegation, phase, now) {
                holders.push(delegation.client);
            }
        }
        holders
    }

    /// The same for one client, however many others hold one.
    pub(crate) fn recall_from(&self, file: &mut FileState<H>, client: ClientId, now: Time) {
        if let Some((delegation, phase)) = file.delegations.0.get_mut(&client) {
            self.start_recall(delegation, phase, now);
        }
    }

    /// Says whether the client holds it.
    fn start_recall(&self, delegation: &Arc<Delegation<H>>, phase: &mut Phase, now: Time) -> bool {
        self.recent_recalls.add(delegation.file.key, now);
        match phase {
            Phase::Offered | Phase::Withdrawn => *phase = Phase::Withdrawn,
            Phase::Granted => {
                *phase = Phase::Recalled(Trigger::new());
                self.send_recall(delegation, now);
            }
            Phase::Recalled(_) => {}
        }
        matches!(phase, Phase::Recalled(_))
    }

    fn send_recall(&self, delegation: &Arc<Delegation<H>>, now: Time) {
        let stateid = delegation.stateid();
        self.recalls.push((stateid, now));
        self.effects.push(Effect::Recall(Recall {
            client: delegation.client,
            stateid,
            handle: delegation.handle.clone(),
            referring: delegation.granted_by,
        }));
    }

    /// Reports that something outside the server wants the file. Its delegations are recalled, and
    /// clients whose leases have run out lose theirs, and their locks, at once.
    pub fn recall(&self, file: FileKey, now: Time) {
        let Some(file) = self.files.get(file) else {
            return;
        };
        let mut state = file.state.lock();
        let mut holders = self.start_recalls(&mut state, |_| true, now);
        holders.extend(state.locks.iter().flat_map(|locks| locks.clients()));
        drop(state);
        for holder in holders {
            self.expire(holder, now);
        }
    }

    /// Waits until the file's recalled delegations have ended, which can take a lease. Says
    /// whether there were any. A server can hold a request for a moment this way before it answers
    /// [`Error::Delay`].
    pub async fn recalls_answered(&self, file: FileKey) -> bool {
        let mut pending = Vec::new();
        if let Some(file) = self.files.get(file) {
            for (_, phase) in file.state.lock().delegations.0.values() {
                if let Phase::Recalled(trigger) = phase {
                    pending.push(trigger.signal());
                }
            }
        }
        for ended in &pending {
            ended.wait().await;
        }
        !pending.is_empty()
    }
}
