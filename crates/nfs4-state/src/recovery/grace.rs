//! The grace period, in which the previous run's clients reclaim their state.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use super::any_file::AnyFileClaims;
use super::{Claimant, ReclaimStatus};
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

/// A 4.0 client that has got all its state back may still repeat a reclaim, as Linux does for each
/// access mode of an open. It counts as finished after this long without one.
const REPEAT_GAP: Duration = Duration::from_secs(10);

pub(crate) struct GracePeriod {
    phase: AtomicU32,
    ends: Time,
    ends_at_latest: Time,
    last_reclaim: AtomicU64,
    pub(super) any_file: AnyFileClaims,
    list: Mutex<ReclaimList>,
}

#[derive(Default)]
struct ReclaimList {
    /// The clients that the previous run had on record.
    known: Arc<[Arc<Claimant>]>,
    /// The known clients that may have more to reclaim.
    awaited: HashMap<ClientName, Arc<Claimant>>,
    /// Those that expired or were evicted before they had finished, each with the removal of its
    /// record. They are released when that succeeds.
    gone: Vec<(Arc<Claimant>, Option<Signal>)>,
    /// The removals of records that the end waits for. `None` while a thread is asking for them.
    removals: Option<Vec<Signal>>,
    /// The clients that had not finished when reclaiming ended, with their addresses.
    missed: Vec<(ClientName, Option<IpAddr>)>,
}

impl GracePeriod {
    pub(super) fn new(known: Vec<Arc<Claimant>>, lease: Duration, now: Time) -> Self {
        let phase = if known.is_empty() { OVER } else { RECLAIMING };
        let awaited: HashMap<_, _> = (known.into_iter().map(|it| (it.name.clone(), it))).collect();
        let any_file = AnyFileClaims::default();
        awaited.values().for_each(|it| any_file.add(it));
        let list = ReclaimList {
            known: awaited.values().cloned().collect(),
            awaited,
            ..ReclaimList::default()
        };
        Self {
            phase: AtomicU32::new(phase),
            ends: now + lease,
            ends_at_latest: now + lease + lease,
            last_reclaim: AtomicU64::new(0),
            any_file,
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

    /// Checks that a client may reclaim now, which keeps the period going a little longer.
    pub(crate) fn admit_reclaim(&self, client: &ReclaimStatus, now: Time) -> Result<()> {
        self.require_reclaiming()?;
        if client.is_complete() {
            return Err(Error::NoGrace);
        }
        client.claimant().ok_or(Error::ReclaimBad)?.note_reclaim();
        (self.last_reclaim).fetch_max(now.as_millis(), Ordering::Relaxed);
        Ok(())
    }

    /// Lets a client that is being confirmed reclaim, if it is awaited. Then it calls `inherit`.
    pub(crate) fn recognise(
        &self,
        name: &ClientName,
        principal: &Principal,
        client: &ReclaimStatus,
        inherit: impl FnOnce(&Claimant),
    ) {
        if self.phase() != RECLAIMING {
            return;
        }
        let list = self.list.lock();
        match list.awaited.get(name) {
            Some(known) if known.principal == *principal => {
                self.any_file.note_return(known);
                inherit(client.claimant.get_or_init(|| known.clone()));
            }
            Some(other) => _ = client.namesake.set(other.clone()),
            None => {}
        }
    }

    /// Stops waiting for a client that is gone. Its claims stand until `removal`, of its record, has
    /// succeeded.
    pub(crate) fn stop_awaiting(&self, claimant: &Claimant, removal: Option<Signal>) {
        if self.phase() != RECLAIMING {
            return;
        }
        let list = &mut *self.list.lock();
        if let Some(claimant) = list.awaited.remove(&claimant.name) {
            list.gone.push((claimant, removal));
        } else if let Some(gone) = (list.gone.iter_mut()).find(|it| it.0.name == claimant.name) {
            gone.1 = removal;
        }
    }

    fn release_gone(&self, list: &mut ReclaimList) {
        let is_removed = |it: &mut (_, Option<Signal>)| it.1.iter().all(Signal::has_succeeded);
        for (claimant, _) in list.gone.extract_if(.., is_removed) {
            self.any_file.release(&claimant);
        }
    }

    /// Notes a client's RECLAIM_COMPLETE. Its claims hold up no other client afterwards.
    pub(crate) fn complete(&self, client: &ReclaimStatus) -> Result<()> {
        if client.is_complete.swap(true, Ordering::SeqCst) {
            return Err(Error::CompleteAlready);
        }
        if self.phase() == RECLAIMING
            && let Some(claimant) = client.claimant()
            && self.list.lock().awaited.remove(&claimant.name).is_some()
        {
            self.any_file.release(claimant);
        }
        Ok(())
    }

    /// The clients that may still reclaim.
    pub(crate) fn awaited(&self) -> Vec<Arc<Claimant>> {
        match self.phase() {
            RECLAIMING => self.list.lock().awaited.values().cloned().collect(),
            _ => Vec::new(),
        }
    }

    /// The clients that other clients' requests may be waiting for.
    pub(crate) fn unfinished(&self) -> Vec<Arc<Claimant>> {
        if self.phase() != RECLAIMING {
            return Vec::new();
        }
        let list = self.list.lock();
        let awaited = list
            .awaited
            .values()
            .filter(|it| !it.is_finished_silently());
        (awaited.chain(list.gone.iter().map(|it| &it.0)).cloned()).collect()
    }

    pub(crate) fn missed(&self) -> Vec<(ClientName, Option<IpAddr>)> {
        self.list.lock().missed.clone()
    }

    fn quiet_for(&self, gap: Duration) -> Time {
        Time::from_millis(self.last_reclaim.load(Ordering::Relaxed)) + gap
    }

    /// When the period ends if the awaited clients do not finish.
    pub(crate) fn deadline(&self) -> Time {
        (self.ends.max(self.quiet_for(RECLAIM_GAP))).min(self.ends_at_latest)
    }

    fn is_due(&self, list: &ReclaimList, now: Time) -> bool {
        list.awaited.is_empty()
            || now >= self.deadline()
            || (now >= self.quiet_for(REPEAT_GAP)
                && list.awaited.values().all(|it| it.is_finished_silently()))
    }

    /// Takes the period as far as it can go now, and gives the removals that hold up its end. It
    /// does nothing if more than `most_clients` were on record.
    ///
    /// `purge` takes one of those clients off the record, unless it has reclaimed.
    pub(crate) fn advance(
        &self,
        most_clients: usize,
        now: Time,
        purge: impl Fn(&Claimant) -> Option<Signal>,
        on_end: impl FnOnce(),
    ) -> Vec<Signal> {
        if !self.is_on() {
            return Vec::new();
        }
        let mut list = self.list.lock();
        if list.known.len() > most_clients {
            return Vec::new();
        }
        self.release_gone(&mut list);
        let must_purge = match self.phase() {
            RECLAIMING => self.is_due(&list, now),
            _ => list.removals.iter().flatten().any(Signal::has_failed),
        };
        if must_purge {
            if self.phase() == RECLAIMING {
                let missed = list
                    .awaited
                    .values()
                    .filter(|it| !it.is_finished_silently());
                list.missed = missed
                    .map(|it| (it.name.clone(), it.details.address))
                    .collect();
            }
            self.phase.store(ENDING, Ordering::SeqCst);
            list.removals = None;
            let known = list.known.clone();
            drop(list);
            let removals = (known.iter()).filter_map(|it| purge(it));
            let removals = removals.collect();
            list = self.list.lock();
            list.removals = Some(removals);
        }
        let are_durable = |all: &mut Vec<Signal>| all.iter().all(Signal::has_succeeded);
        if list.removals.take_if(are_durable).is_some() {
            self.phase.store(OVER, Ordering::SeqCst);
            *list = ReclaimList {
                missed: std::mem::take(&mut list.missed),
                ..ReclaimList::default()
            };
            on_end();
        }
        list.removals.clone().unwrap_or_default()
    }
}
