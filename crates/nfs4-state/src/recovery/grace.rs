//! The grace period, in which only the previous run's clients get state, and only what they had.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::{ClientRecord, PreviousRun, RecordChange};
use crate::client::Client;
use crate::registry::Name;
use crate::sync::{AtomicU32, AtomicU64, Mutex, Ordering, Rank, Signal};
use crate::{Effect, Error, Host, Principal, Result, StateManager, Time};

/// Clients may reclaim.
const RECLAIMING: u32 = 0;
/// They may not, and those that missed their chance are being taken off the record. Otherwise one
/// could reclaim, after a second restart, what another has held in between.
const ENDING: u32 = 1;
const OVER: u32 = 2;

/// While reclaims come this close together the period goes on, up to twice its length.
const RECLAIM_GAP: Duration = Duration::from_secs(1);

pub(crate) struct Grace {
    phase: AtomicU32,
    ends: Time,
    ends_at_latest: Time,
    last_reclaim: AtomicU64,
    /// No request takes this once the period is over.
    roll: Mutex<Roll>,
}

struct Roll {
    known: HashMap<Name, Principal>,
    /// Those of them that may have more to reclaim.
    awaited: HashSet<Name>,
    /// The removals that the end waits for. `None` while a thread is asking for them.
    removals: Option<Vec<Signal>>,
}

impl Grace {
    pub(crate) fn new(previous: PreviousRun, now: Time) -> Self {
        let entry = |record: ClientRecord| {
            (
                Name {
                    sessions: record.sessions,
                    bytes: record.name.into(),
                },
                record.principal,
            )
        };
        let known: HashMap<_, _> = previous.clients.into_iter().map(entry).collect();
        Self {
            phase: AtomicU32::new(if known.is_empty() { OVER } else { RECLAIMING }),
            ends: now + previous.lease,
            ends_at_latest: now + previous.lease + previous.lease,
            last_reclaim: AtomicU64::new(0),
            roll: Mutex::new(
                Rank::Grace,
                Roll {
                    awaited: known.keys().cloned().collect(),
                    known,
                    removals: None,
                },
            ),
        }
    }

    fn phase(&self) -> u32 {
        self.phase.load(Ordering::SeqCst)
    }

    /// A reclaim asks this again under its file's mutex, so that none follows a new grant there.
    pub(crate) fn require_reclaiming(&self) -> Result<()> {
        (self.phase() == RECLAIMING)
            .then_some(())
            .ok_or(Error::NoGrace)
    }

    pub(super) fn note_reclaim(&self, now: Time) {
        self.last_reclaim
            .fetch_max(now.as_millis(), Ordering::Relaxed);
    }

    /// Lets a client that is being confirmed reclaim, if it is awaited.
    pub(crate) fn recognise<H: Host>(&self, client: &Client<H>) {
        if self.phase() != RECLAIMING {
            return;
        }
        let roll = self.roll.lock();
        if roll.awaited.contains(&client.name)
            && roll.known.get(&client.name) == Some(&client.principal)
        {
            client.may_reclaim.store(true, Ordering::Release);
            client.standing.lock().inherit();
        }
    }

    /// Stops waiting for a client that has finished reclaiming, or is gone.
    pub(crate) fn dismiss<H: Host>(&self, client: &Client<H>) {
        if self.phase() == RECLAIMING && client.may_reclaim.load(Ordering::Acquire) {
            self.roll.lock().awaited.remove(&client.name);
        }
    }

    fn is_due(&self, now: Time) -> bool {
        let quiet = Time::from_millis(self.last_reclaim.load(Ordering::Relaxed)) + RECLAIM_GAP;
        now >= self.ends.max(quiet).min(self.ends_at_latest)
    }
}

impl<H: Host> StateManager<H> {
    /// Whether new state is still refused, after a restart.
    pub fn in_grace(&self) -> bool {
        self.grace.phase() != OVER
    }

    pub(crate) fn require_no_grace(&self, now: Time) -> Result<()> {
        self.advance_grace(now);
        if self.in_grace() {
            Err(Error::Grace)
        } else {
            Ok(())
        }
    }

    /// Ends the period if it is due, waiting for storage if that is all that is left.
    pub(super) async fn settle_grace(&self, now: Time) {
        for removal in self.advance_grace(now) {
            removal.wait().await;
        }
        self.advance_grace(now);
    }

    /// Takes the period as far as it can go now, and gives the removals that hold up its end.
    pub(crate) fn advance_grace(&self, now: Time) -> Vec<Signal> {
        if !self.in_grace() {
            return Vec::new();
        }
        let grace = &self.grace;
        let mut roll = grace.roll.lock();
        let must_purge = match grace.phase() {
            RECLAIMING => roll.awaited.is_empty() || grace.is_due(now),
            _ => roll
                .removals
                .as_ref()
                .is_some_and(|all| all.iter().any(Signal::has_failed)),
        };
        if must_purge {
            grace.phase.store(ENDING, Ordering::SeqCst);
            roll.removals = None;
            let known = roll.known.clone();
            drop(roll);
            let removals = known
                .iter()
                .filter_map(|(name, principal)| self.purge(name, principal))
                .collect();
            roll = grace.roll.lock();
            roll.removals = Some(removals);
        }
        if roll
            .removals
            .take_if(|all| all.iter().all(Signal::has_succeeded))
            .is_some()
        {
            grace.phase.store(OVER, Ordering::SeqCst);
            (roll.known, roll.awaited) = Default::default();
            self.effects.push(Effect::GraceEnded);
        }
        roll.removals.clone().unwrap_or_default()
    }

    /// Takes one of the previous run's clients off the record, unless it has reclaimed.
    fn purge(&self, name: &Name, principal: &Principal) -> Option<Signal> {
        self.with_name(name, |entry| {
            match entry
                .confirmed()
                .filter(|client| client.may_reclaim.load(Ordering::Acquire))
            {
                None => Some(self.store(RecordChange::Remove(ClientRecord::of(name, principal)))),
                Some(client)
                    if client.owes_reclaim_complete()
                        || !(client.uses_sessions()
                            || client.tables.lock().holds_granted_files()) =>
                {
                    self.take_off_record(&client)
                }
                Some(_) => None,
            }
        })
    }
}
