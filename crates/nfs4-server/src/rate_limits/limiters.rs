//! The limiters that are in use, in sharded maps, and a request's wait for several of them.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use dashmap::DashMap;
use nfs4_export::policy::{Rate, Unit};
use smallvec::SmallVec;
use tokio::sync::Mutex;

use super::limiter::Limiter;

/// Clients can invent uids. Beyond this number, new users and addresses share one limiter.
const MAX_LIMITERS: usize = 65_536;

/// What a limiter counts. A field is `None` if the limit covers all of them.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct LimiterKey {
    pub(super) uid: Option<u32>,
    pub(super) address: Option<IpAddr>,
    pub(super) export: Option<u64>,
    pub(super) rate: Rate,
}

/// The requests of one user of one client to one export. Only the first that waits is in a limiter's
/// line, so that users who share a limit take turns.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Stream {
    pub(super) uid: u32,
    pub(super) address: IpAddr,
    pub(super) export: u64,
    pub(super) unit: Unit,
}

#[derive(Default)]
pub(super) struct Limiters {
    by_key: DashMap<LimiterKey, Arc<Limiter>>,
    count: AtomicUsize,
    lines: DashMap<Stream, Arc<Mutex<()>>>,
}

/// The counts that a request could not take at once.
pub(super) struct Shortfall {
    limiters: SmallVec<[Arc<Limiter>; 3]>,
    counts: u64,
    line: Arc<Mutex<()>>,
}

impl Limiters {
    /// Gives `None` if every limiter had enough.
    pub(super) fn take(
        &self,
        keys: &[LimiterKey],
        stream: Stream,
        counts: u64,
    ) -> Option<Shortfall> {
        let limiters = keys
            .iter()
            .filter(|_| counts != 0)
            .map(|key| self.find_or_add(*key));
        let limiters = SmallVec::<[_; 3]>::from_iter(limiters.filter(|it| !it.try_take(counts)));
        if limiters.is_empty() {
            return None;
        }
        let line = Arc::clone(&self.lines.entry(stream).or_default());
        Some(Shortfall {
            limiters,
            counts,
            line,
        })
    }

    fn find_or_add(&self, mut key: LimiterKey) -> Arc<Limiter> {
        if let Some(known) = self.by_key.get(&key) {
            return Arc::clone(&known);
        }
        if self.count.load(Relaxed) >= MAX_LIMITERS {
            key.uid = key.uid.map(|_| u32::MAX);
            key.address = key.address.map(|_| [0; 4].into());
        }
        Arc::clone(&self.by_key.entry(key).or_insert_with(|| {
            self.count.fetch_add(1, Relaxed);
            Arc::new(Limiter::new(key.rate))
        }))
    }

    /// Called once a second. A limiter that has rested for that long is as good as a new one.
    pub(super) fn forget_unused(&self) {
        if self.count.load(Relaxed) == 0 {
            return;
        }
        self.lines.retain(|_, line| Arc::strong_count(line) > 1);
        self.by_key.retain(|_, limiter| {
            let is_used = limiter.take_use() || Arc::strong_count(limiter) > 1;
            self.count.fetch_sub(usize::from(!is_used), Relaxed);
            is_used
        });
    }
}

impl Shortfall {
    /// Takes from the limiters by turns, so that their waits overlap.
    pub(super) async fn wait(mut self) {
        let _first_in_line = self.line.lock().await;
        let portions = self.limiters.iter().map(|it| it.portion());
        let portion = portions.min().unwrap_or(self.counts);
        while self.counts != 0 {
            let counts = portion.min(self.counts);
            for limiter in &self.limiters {
                limiter.take(counts).await;
            }
            self.counts -= counts;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take(limiters: &Limiters, uid: u32, counts: u64) -> Option<Shortfall> {
        let (unit, address) = (Unit::Operations, [10, 0, 0, 1].into());
        let rate = Rate::new(unit, 1).unwrap();
        let key = LimiterKey {
            uid: Some(uid),
            address: None,
            export: None,
            rate,
        };
        limiters.take(
            &[key],
            Stream {
                uid,
                address,
                export: 0,
                unit,
            },
            counts,
        )
    }

    #[test]
    fn invented_uids_cost_bounded_memory_and_unused_limiters_are_forgotten() {
        let limiters = Limiters::default();
        for uid in 0..MAX_LIMITERS as u32 + 100 {
            take(&limiters, uid, 1);
        }
        assert_eq!(limiters.by_key.len(), MAX_LIMITERS + 1);
        let waiting = take(&limiters, 0, 2).unwrap();
        (0..2).for_each(|_| limiters.forget_unused());
        assert_eq!((limiters.by_key.len(), limiters.lines.len()), (1, 1));
        drop(waiting);
        (0..2).for_each(|_| limiters.forget_unused());
        assert!(limiters.by_key.is_empty() && limiters.lines.is_empty());
    }
}
