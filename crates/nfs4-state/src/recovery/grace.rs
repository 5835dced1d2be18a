//! The grace period, in which the previous run's clients reclaim their state.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::ReclaimStatus;
use crate::sync::{Arc, AtomicU32, AtomicU64, Mutex, Ordering, Rank, Signal};
use crate::types::*;

/// Clients may reclaim.
const RECLAIMING: u32 = 0;
/// Reclaiming is over, and the clients that missed it are being taken off the record. Otherwise such
/// a client could reclaim, after a second restart, state that another has held in between.
const ENDING: u32 = 1;
const OVER: u32 = 2;

/// While reclaims come this close together the period goes on, up to twice its length.
const RECLAIM_GAP: Duration = Duration::from_secs(1);

pub(crate) struct GracePeriod {
    phase: AtomicU32,
    ends: Time,
    ends_at_latest: Time,
    last_reclaim: AtomicU64,
    /// A copy of [`ReclaimList::unclaimed`], so that requests need not lock the list.
    unclaimed: AtomicU32,
    list: Mutex<ReclaimList>,
}

#[derive(Default)]
struct ReclaimList {
    /// The clients that the previous run had on record.
    known: Arc<HashMap<ClientName, KnownClient>>,
    /// The known clients that may have more to reclaim.
    awaited: HashSet<ClientName>,
    /// For each kind of state, how many clients may hold it and have not sent RECLAIM_COMPLETE. A
    /// client that is gone still counts: while it has a record, it could reclaim after another crash.
    claimants: [usize; 4],
    /// The removals of records that the end waits for. `None` while a thread is asking for them.
    removals: Option<Vec<Signal>>,
}

#[derive(derive_more::Constructor)]
struct KnownClient {
    principal: Principal,
    holdings: Option<Holdings>,
}

impl ReclaimList {
    fn claimants_of(&mut self, holdings: Holdings) -> impl Iterator<Item = &mut usize> {
        let each = Holdings::ALL.iter().zip(&mut self.claimants);
        each.filter_map(move |(kind, count)| holdings.contains(kind).then_some(count))
    }

    fn unclaimed(&self) -> u32 {
        u32::from(Holdings::matching(|kind| self.claimants[kind.index()] > 0).bits())
    }
}

impl GracePeriod {
    pub(super) fn new(previous: PreviousRun, now: Time) -> Self {
        let entry = |it: ClientRecord| {
            let name = ClientName::new(it.sessions, it.name.into());
            (name, KnownClient::new(it.principal, it.holdings))
        };
        let known: HashMap<_, _> = previous.clients.into_iter().map(entry).collect();
        let phase = if known.is_empty() { OVER } else { RECLAIMING };
        let mut list = ReclaimList::default();
        for client in known.values() {
            let holdings = client.holdings.unwrap_or(Holdings::ALL);
            list.claimants_of(holdings).for_each(|count| *count += 1);
        }
        list.awaited = known.keys().cloned().collect();
        list.known = Arc::new(known);
        Self {
            phase: AtomicU32::new(phase),
            ends: now + previous.lease,
            ends_at_latest: now + previous.lease + previous.lease,
            last_reclaim: AtomicU64::new(0),
            unclaimed: AtomicU32::new(list.unclaimed()),
            list: Mutex::new(Rank::ReclaimList, list),
        }
    }

    #[inline]
    fn phase(&self) -> u32 {
        self.phase.load(Ordering::SeqCst)
    }

    #[inline]
    pub(crate) fn is_on(&self) -> bool {
        self.phase() != OVER
    }

    pub(crate) fn require_reclaiming(&self) -> Result<()> {
        let is_reclaiming = self.phase() == RECLAIMING;
        is_reclaiming.then_some(()).ok_or(Error::NoGrace)
    }

    /// The kinds of state that may yet be reclaimed.
    pub(super) fn unclaimed(&self) -> Holdings {
        Holdings::from_bits(self.unclaimed.load(Ordering::SeqCst) as u8).unwrap_or(Holdings::ALL)
    }

    /// Checks that a client may reclaim now, which keeps the period going a little longer.
    pub(crate) fn admit_reclaim(&self, client: &ReclaimStatus, now: Time) -> Result<()> {
        self.require_reclaiming()?;
        if client.is_complete() {
            return Err(Error::NoGrace);
        }
        if !client.may_reclaim() {
            return Err(Error::ReclaimBad);
        }
        (self.last_reclaim).fetch_max(now.as_millis(), Ordering::Relaxed);
        Ok(())
    }

    /// Lets a client that is being confirmed reclaim, if it is awaited. Then `inherit` gets the
    /// holdings in its record.
    pub(crate) fn recognise(
        &self,
        name: &ClientName,
        principal: &Principal,
        client: &ReclaimStatus,
        inherit: impl FnOnce(Option<Holdings>),
    ) {
        if self.phase() != RECLAIMING {
            return;
        }
        let list = self.list.lock();
        match list.known.get(name).filter(|_| list.awaited.contains(name)) {
            Some(known) if known.principal == *principal => {
                (client.reclaimable).get_or_init(|| known.holdings.unwrap_or(Holdings::ALL));
                client.may_reclaim.store(true, Ordering::Release);
                inherit(known.holdings);
            }
            Some(_) => client.has_awaited_name.store(true, Ordering::Release),
            None => {}
        }
    }

    /// Stops waiting for a client that is gone.
    pub(crate) fn stop_awaiting(&self, name: &ClientName, client: &ReclaimStatus) {
        if self.phase() == RECLAIMING && client.may_reclaim() {
            self.list.lock().awaited.remove(name);
        }
    }

    /// Notes a client's RECLAIM_COMPLETE. Its kinds of state hold up no other client afterwards.
    pub(crate) fn complete(&self, name: &ClientName, client: &ReclaimStatus) -> Result<()> {
        if client.is_complete.swap(true, Ordering::SeqCst) {
            return Err(Error::CompleteAlready);
        }
        if self.phase() == RECLAIMING
            && let Some(&holdings) = client.reclaimable.get()
        {
            let mut list = self.list.lock();
            if list.awaited.remove(name) {
                list.claimants_of(holdings).for_each(|count| *count -= 1);
                self.unclaimed.store(list.unclaimed(), Ordering::SeqCst);
            }
        }
        Ok(())
    }

    fn is_due(&self, now: Time) -> bool {
        let quiet = Time::from_millis(self.last_reclaim.load(Ordering::Relaxed)) + RECLAIM_GAP;
        now >= self.ends.max(quiet).min(self.ends_at_latest)
    }

    /// Takes the period as far as it can go now, and gives the removals that hold up its end. It
    /// does nothing if more than `most_clients` were on record.
    ///
    /// `purge` takes one of those clients off the record, unless it has reclaimed.
    pub(crate) fn advance(
        &self,
        most_clients: usize,
        now: Time,
        purge: impl Fn(&ClientName, &Principal) -> Option<Signal>,
        on_end: impl FnOnce(),
    ) -> Vec<Signal> {
        if !self.is_on() {
            return Vec::new();
        }
        let mut list = self.list.lock();
        if list.known.len() > most_clients {
            return Vec::new();
        }
        let must_purge = match self.phase() {
            RECLAIMING => list.awaited.is_empty() || self.is_due(now),
            _ => list.removals.iter().flatten().any(Signal::has_failed),
        };
        if must_purge {
            self.phase.store(ENDING, Ordering::SeqCst);
            list.removals = None;
            let known = list.known.clone();
            drop(list);
            let removals = (known.iter()).filter_map(|(name, it)| purge(name, &it.principal));
            let removals = removals.collect();
            list = self.list.lock();
            list.removals = Some(removals);
        }
        let are_durable = |all: &mut Vec<Signal>| all.iter().all(Signal::has_succeeded);
        if list.removals.take_if(are_durable).is_some() {
            self.phase.store(OVER, Ordering::SeqCst);
            (list.known, list.awaited) = Default::default();
            on_end();
        }
        list.removals.clone().unwrap_or_default()
    }
}
