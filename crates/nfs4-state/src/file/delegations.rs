//! The delegations of one file: when the file allows one, and each one's way from offer to recall.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{File, FileState, Recalls};
use crate::sync::{Arc, AtomicU64, OnceLock, Ordering::Relaxed, Trigger};
use crate::types::*;

/// A delegation never changes, so neither does its seqid.
const SEQID: u32 = 1;

pub(crate) struct Delegation<H: Host> {
    pub(crate) client: ClientId,
    pub(crate) serial: Serial,
    pub(crate) kind: LockKind,
    /// A directory's delegation is for reading, and cannot be reclaimed.
    pub(crate) is_directory: bool,
    /// The delegation is a user of the file for as long as the file lists it.
    pub(crate) file: Arc<File<H>>,
    pub(crate) handle: H::Handle,
    /// Where the file was opened by name.
    pub(crate) directory: Option<FileKey>,
    pub(crate) last_use: LastUse,
    pub(crate) users: Users,
    pub(crate) granted_by: Option<SequenceResult>,
    /// Set when it is granted.
    pub(crate) attachment: OnceLock<H::Delegation>,
}

/// When a delegation was granted, or its stateid last served for I/O.
pub(crate) struct LastUse(AtomicU64);

impl LastUse {
    pub(crate) fn new(now: Time) -> Self {
        Self(AtomicU64::new(now.as_millis()))
    }

    /// Writes at most once a second, since concurrent READs share the cache line.
    pub(crate) fn note(&self, now: Time) {
        if now.as_millis() >= self.0.load(Relaxed) + 1000 {
            self.0.store(now.as_millis(), Relaxed);
        }
    }

    /// How long before `time` it was.
    pub(crate) fn age_at(&self, time: Time) -> Duration {
        Duration::from_millis(time.as_millis().saturating_sub(self.0.load(Relaxed)))
    }
}

impl<H: Host> Delegation<H> {
    pub(crate) fn stateid(&self) -> StateId {
        StateId::new(self.client, self.serial, SEQID)
    }

    /// Gives the access that the delegation permits. A writer may read too (RFC 8881 section 9.1.2).
    pub(crate) fn check(&self, stateid: StateId, uses_sessions: bool) -> Result<Share> {
        stateid.check_seqid(SEQID, uses_sessions)?;
        Ok(match self.kind {
            LockKind::Read => Share::new(Modes::READ, Modes::NONE),
            LockKind::Write => Share::new(Modes::BOTH, Modes::NONE),
        })
    }

    /// Enters the delegation in its file as an offer, if the file allows it and `check` then passes
    /// under the file's mutex. Says whether it did.
    pub(crate) fn offer(self: &Arc<Self>, is_reclaim: bool, check: impl FnOnce() -> bool) -> bool {
        let mut state = self.file.state.lock();
        let is_offered = state.allows_delegation(self.client, self.kind, is_reclaim) && check();
        if is_offered {
            state.users += 1;
            let entry = (self.clone(), Phase::Offered);
            state.delegations.0.insert(self.client, entry);
        }
        is_offered
    }

    /// Grants the offer unless it has been withdrawn, and runs `on_grant` under the file's mutex.
    pub(crate) fn grant(&self, is_recalled: bool, on_grant: impl FnOnce()) -> bool {
        let mut state = self.file.state.lock();
        let Some((_, phase @ Phase::Offered)) = state.delegations.0.get_mut(&self.client) else {
            return false;
        };
        *phase = match is_recalled {
            false => Phase::Granted,
            true => Phase::Recalled(Trigger::new()),
        };
        on_grant();
        true
    }

    /// Recalls this client's delegation only, however many other clients hold one.
    pub(crate) fn recall(&self, recalls: &Recalls<H>, now: Time) {
        let mut state = self.file.state.lock();
        if let Some((delegation, phase)) = state.delegations.0.get_mut(&self.client) {
            recalls.note_conflict(self.file.key, now);
            phase.recall(delegation, recalls, now);
        }
    }

    /// Recalls it unless its holder has the file open, and says whether it did. The file can be
    /// delegated again at once.
    pub(crate) fn recall_if_closed(&self, recalls: &Recalls<H>, now: Time) -> bool {
        let state = &mut *self.file.state.lock();
        match state.delegations.0.get_mut(&self.client) {
            Some((it, phase @ Phase::Granted))
                if it.serial == self.serial
                    && state.shares.clients().all(|it| it != self.client) =>
            {
                phase.recall(it, recalls, now)
            }
            _ => false,
        }
    }
}

enum Phase {
    /// The client does not know of the delegation yet, so a conflict simply withdraws it.
    Offered,
    Withdrawn,
    Granted,
    /// The trigger fires when the delegation ends.
    Recalled(Trigger),
}

impl Phase {
    /// Says whether the client holds the delegation.
    fn recall<H: Host>(&mut self, it: &Delegation<H>, recalls: &Recalls<H>, now: Time) -> bool {
        match self {
            Self::Offered | Self::Withdrawn => *self = Self::Withdrawn,
            Self::Granted => {
                *self = Self::Recalled(Trigger::new());
                recalls.send(it, now);
            }
            Self::Recalled(_) => {}
        }
        matches!(self, Self::Recalled(_))
    }
}

/// One delegation for writing, or one for reading per client.
#[derive_where::derive_where(Default)]
pub(super) struct FileDelegations<H: Host>(BTreeMap<ClientId, (Arc<Delegation<H>>, Phase)>);

impl<H: Host> FileDelegations<H> {
    pub(super) fn has_client(&self, client: ClientId) -> bool {
        self.0.contains_key(&client)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn has_writer(&self) -> bool {
        (self.0.values().next()).is_some_and(|(it, _)| it.kind == LockKind::Write)
    }

    pub(super) fn may_conflict(&self, access: LockKind) -> bool {
        !self.is_empty() && (access == LockKind::Write || self.has_writer())
    }

    /// The delegations that clients hold, recalled or not.
    pub(super) fn granted(&self) -> impl Iterator<Item = &Arc<Delegation<H>>> {
        let is_held = |phase: &Phase| matches!(phase, Phase::Granted | Phase::Recalled(_));
        (self.0.values()).filter_map(move |(it, phase)| is_held(phase).then_some(it))
    }

    /// Recalls or withdraws all but one client's. Gives the clients that still hold theirs.
    pub(super) fn recall(
        &mut self,
        except: Option<ClientId>,
        recalls: &Recalls<H>,
        now: Time,
    ) -> Vec<ClientId> {
        let newly_recalled = self.0.values().filter_map(|(it, phase)| {
            (matches!(phase, Phase::Granted) && Some(it.client) != except).then_some(&**it)
        });
        recalls.backoff.note_conflict(newly_recalled, now);
        let mut holders = Vec::new();
        for (delegation, phase) in self.0.values_mut() {
            if Some(delegation.client) == except {
                continue;
            }
            recalls.note_conflict(delegation.file.key, now);
            if phase.recall(delegation, recalls, now) {
                holders.push(delegation.client);
            }
        }
        holders
    }

    pub(super) fn remove(&mut self, client: ClientId) {
        self.0.remove(&client);
    }
}

impl<H: Host> FileState<H> {
    fn allows_delegation(&self, client: ClientId, kind: LockKind, is_reclaim: bool) -> bool {
        let (shares, delegations) = (&self.shares, &self.delegations);
        let conflicts = |access, deny| shares.conflicts(Share::new(access, deny), Share::default());
        let is_uncontended = match kind {
            LockKind::Write => shares.are_all_of(client) && delegations.is_empty(),
            // The client may have opened the file for writing while it held the delegation.
            LockKind::Read if is_reclaim => {
                let others = shares.conflicting_clients(Share::new(Modes::READ, Modes::WRITE));
                others.iter().all(|&it| it == client) && !delegations.has_writer()
            }
            LockKind::Read => {
                !conflicts(Modes::NONE, Modes::WRITE)
                    && (shares.are_all_of(client) || !conflicts(Modes::READ, Modes::NONE))
                    && !delegations.has_writer()
            }
        };
        let is_idle = self.changes == 0 && !self.locks.as_ref().is_some_and(|it| it.is_in_use());
        // A reclaimed delegation is recalled at once, so it cannot miss a change in progress.
        is_uncontended && (is_reclaim || is_idle) && !delegations.0.contains_key(&client)
    }
}

impl<H: Host> File<H> {
    pub(crate) fn allows_delegation(
        &self,
        client: ClientId,
        kind: LockKind,
        is_reclaim: bool,
    ) -> bool {
        (self.state.lock()).allows_delegation(client, kind, is_reclaim)
    }

    /// An offer counts too.
    pub(crate) fn is_delegated(&self) -> bool {
        !self.state.lock().delegations.is_empty()
    }

    /// An offer counts too.
    pub(crate) fn is_delegated_to_other_than(&self, client: Option<ClientId>) -> bool {
        let state = self.state.lock();
        state.delegations.0.keys().any(|&it| Some(it) != client)
    }

    pub(crate) fn delegations(&self) -> Vec<Arc<Delegation<H>>> {
        self.state.lock().delegations.granted().cloned().collect()
    }

    pub(crate) fn write_delegation(&self) -> Option<Arc<Delegation<H>>> {
        let state = self.state.lock();
        let first = state.delegations.granted().next();
        first.filter(|it| it.kind == LockKind::Write).cloned()
    }

    /// Calls `pick` with each recalled delegation, and the trigger that fires when it ends.
    pub(crate) fn recalled<T>(&self, pick: fn(&Arc<Delegation<H>>, &Trigger) -> T) -> Vec<T> {
        let state = self.state.lock();
        let entries = state.delegations.0.values();
        let recalled = entries.filter_map(|(delegation, phase)| match phase {
            Phase::Recalled(on_end) => Some(pick(delegation, on_end)),
            _ => None,
        });
        recalled.collect()
    }

    /// Recalls every delegation and withdraws every offer, and counts that against no client.
    pub(crate) fn recall_without_conflict(&self, recalls: &Recalls<H>, now: Time) {
        for (delegation, phase) in self.state.lock().delegations.0.values_mut() {
            phase.recall(delegation, recalls, now);
        }
    }

    /// Recalls every delegation. Gives the clients that hold one, or a byte-range lock.
    pub(crate) fn recall_all(&self, recalls: &Recalls<H>, now: Time) -> Vec<ClientId> {
        let mut state = self.state.lock();
        let mut holders = state.delegations.recall(None, recalls, now);
        holders.extend(state.locks.iter().flat_map(|it| it.held().clients()));
        holders
    }
}
