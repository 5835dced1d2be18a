//! The grace period, in which the previous run's clients get back what they had.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use foldhash::fast::FixedState;

use super::created::CreatedFiles;
use super::{ClientRecord, Holdings, PreviousRun};
use crate::client::Client;
use crate::registry::Name;
use crate::sync::{Arc, AtomicU32, AtomicU64, Mutex, Ordering, Rank, Signal};
use crate::{Effect, Error, Host, Principal, Result, StateManager, Time};

/// Clients may reclaim.
const RECLAIMING: u32 = 0;
/// They may not, and those that missed their chance are being taken off the record. Otherwise one
/// could reclaim, after a second restart, what another has held in between.
const ENDING: u32 = 1;
const OVER: u32 = 2;

/// While reclaims come this close together the period goes on, up to twice its length.
const RECLAIM_GAP: Duration = Duration::from_secs(1);

/// With more clients than this on record, ending the period is left to the tick.
const FEW_CLIENTS: usize = 256;

pub(crate) struct Grace {
    phase: AtomicU32,
    ends: Time,
    ends_at_latest: Time,
    last_reclaim: AtomicU64,
    /// The bits of the kinds that `ReclaimList::claimants` counts, to spare requests its lock.
    unclaimed: AtomicU32,
    pub(super) created: CreatedFiles,
    /// No request takes this once the period is over.
    list: Mutex<ReclaimList>,
}

struct ReclaimList {
    known: Arc<HashMap<Name, (Principal, Option<Holdings>)>>,
    /// Those of them that may have more to reclaim.
    awaited: HashSet<Name>,
    /// How many have not sent RECLAIM_COMPLETE and may hold each of [`Holdings::EACH`]. One that
    /// is gone still counts: until its record has gone too, it could reclaim after another crash.
    claimants: [usize; 4],
    /// The removals that the end waits for. `None` while a thread is asking for them.
    removals: Option<Vec<Signal>>,
}

impl ReclaimList {
    fn claimants_of(&mut self, holdings: Option<Holdings>) -> impl Iterator<Item = &mut usize> {
        let holdings = holdings.unwrap_or(Holdings::ALL);
        let each = Holdings::EACH.into_iter().zip(&mut self.claimants);
        each.filter_map(move |(kind, count)| holdings.contains(kind).then_some(count))
    }

    fn unclaimed(&self) -> u32 {
        let each = Holdings::EACH.into_iter().zip(self.claimants);
        each.filter(|&(_, count)| count > 0)
            .fold(0, |bits, (kind, _)| bits | u32::from(kind.bits()))
    }
}

impl Grace {
    pub(crate) fn new(previous: PreviousRun, hasher: FixedState, now: Time) -> Self {
        let entry = |record: ClientRecord| {
            (
                Name {
                    sessions: record.sessions,
                    bytes: record.name.into(),
                },
                (record.principal, record.holdings),
            )
        };
        let known: HashMap<_, _> = previous.clients.into_iter().map(entry).collect();
        let mut list = ReclaimList {
            known: Arc::default(),
            awaited: known.keys().cloned().collect(),
            claimants: [0; 4],
            removals: None,
        };
        for &(_, holdings) in known.values() {
            list.claimants_of(holdings).for_each(|count| *count += 1);
        }
        list.known = Arc::new(known);
        Self {
            phase: AtomicU32::new(if list.known.is_empty() {
                OVER
            } else {
                RECLAIMING
            }),
            ends: now + previous.lease,
            ends_at_latest: now + previous.lease + previous.lease,
            last_reclaim: AtomicU64::new(0),
            unclaimed: AtomicU32::new(list.unclaimed()),
            created: CreatedFiles::new(hasher),
            list: Mutex::new(Rank::Grace, list),
        }
    }

    /// The kinds of state that may yet be reclaimed.
    pub(super) fn unclaimed(&self) -> Holdings {
        Holdings::from_bits(self.unclaimed.load(Ordering::SeqCst) as u8).unwrap_or(Holdings::ALL)
    }

    fn phase(&self) -> u32 {
        self.phase.load(Ordering::SeqCst)
    }

    pub(super) fn require_reclaiming(&self) -> Result<()> {
        (self.phase() == RECLAIMING)
            .then_some(())
            .ok_or(Error::NoGrace)
    }

    pub(super) fn note_reclaim(&self, now: Time) {
        self.last_reclaim
            .fetch_max(now.as_millis(), Ordering::Relaxed);
    }

    /// Lets a client that is being confirmed reclaim, if it is awaited.
    pub(crate) fn recognise<H: Host>(&self, client: &Client<H>, early_grace: bool) {
        if self.phase() != RECLAIMING {
            return;
        }
        let list = self.list.lock();
        let known = list.known.get(&client.name);
        let Some((principal, holdings)) = known.filter(|_| list.awaited.contains(&client.name))
        else {
            return;
        };
        if *principal == client.principal {
            client
                .reclaimable
                .get_or_init(|| holdings.unwrap_or(Holdings::ALL));
            client.may_reclaim.store(true, Ordering::Release);
            client.standing.lock().inherit(*holdings, early_grace);
        } else {
            client.is_namesake.store(true, Ordering::Release);
        }
    }

    /// Stops waiting for a client that is gone.
    pub(crate) fn dismiss<H: Host>(&self, client: &Client<H>) {
        if self.phase() == RECLAIMING && client.may_reclaim.load(Ordering::Acquire) {
            self.list.lock().awaited.remove(&client.name);
        }
    }

    /// Stops waiting for a client that has finished reclaiming, and holds up nothing more for it.
    pub(super) fn note_complete<H: Host>(&self, client: &Client<H>) {
        if self.phase() == RECLAIMING
            && let Some(&holdings) = client.reclaimable.get()
        {
            let mut list = self.list.lock();
            if list.awaited.remove(&client.name) {
                list.claimants_of(Some(holdings))
                    .for_each(|count| *count -= 1);
                self.unclaimed.store(list.unclaimed(), Ordering::SeqCst);
            }
        }
    }

    fn is_due(&self, now: Time) -> bool {
        let quiet = Time::from_millis(self.last_reclaim.load(Ordering::Relaxed)) + RECLAIM_GAP;
        now >= self.ends.max(quiet).min(self.ends_at_latest)
    }
}

impl<H: Host> StateManager<H> {
    /// Whether the grace period after a restart is still on, so that new state may be refused.
    pub fn in_grace(&self) -> bool {
        self.grace.phase() != OVER
    }

    pub(super) fn require_no_grace(&self, now: Time) -> Result<()> {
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
    fn advance_grace(&self, now: Time) -> Vec<Signal> {
        let most_clients = if H::may_wait() {
            usize::MAX
        } else {
            FEW_CLIENTS
        };
        self.advance_grace_for(most_clients, now)
    }

    pub(crate) fn review_grace(&self, now: Time) {
        self.advance_grace_for(usize::MAX, now);
    }

    /// Does nothing if more clients than that were on record.
    fn advance_grace_for(&self, most_clients: usize, now: Time) -> Vec<Signal> {
        if !self.in_grace() {
            return Vec::new();
        }
        let grace = &self.grace;
        let mut list = grace.list.lock();
        if list.known.len() > most_clients {
            return Vec::new();
        }
        let must_purge = match grace.phase() {
            RECLAIMING => list.awaited.is_empty() || grace.is_due(now),
            _ => list
                .removals
                .as_ref()
                .is_some_and(|all| all.iter().any(Signal::has_failed)),
        };
        if must_purge {
            grace.phase.store(ENDING, Ordering::SeqCst);
            list.removals = None;
            let known = list.known.clone();
            drop(list);
            let removals = known
                .iter()
                .filter_map(|(name, (principal, _))| self.purge(name, principal))
                .collect();
            list = grace.list.lock();
            list.removals = Some(removals);
        }
        if list
            .removals
            .take_if(|all| all.iter().all(Signal::has_succeeded))
            .is_some()
        {
            grace.phase.store(OVER, Ordering::SeqCst);
            (list.known, list.awaited) = Default::default();
            grace.created.forget_all();
            self.effects.push(Effect::GraceEnded);
        }
        list.removals.clone().unwrap_or_default()
    }

    /// Takes one of the previous run's clients off the record, unless it has reclaimed.
    fn purge(&self, name: &Name, principal: &Principal) -> Option<Signal> {
        self.with_name(name, |entry| match entry.confirmed() {
            Some(client) => self.purge_record(&client, principal),
            None => Some(self.remove_record(name, principal)),
        })
    }
}
