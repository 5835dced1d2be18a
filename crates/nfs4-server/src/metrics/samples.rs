//! Operations by client, counted only while `nfs4d top` is sampling.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arc_swap::ArcSwap;
use crossbeam_utils::CachePadded;
use nfs4_state::ClientId;
use nfs4_wire::OpCode;
use parking_lot::Mutex;
use thread_local::ThreadLocal;

use super::Finished;

pub(crate) type Tallies = HashMap<(IpAddr, Option<ClientId>, OpCode), Tally>;
type Sample = ThreadLocal<CachePadded<Mutex<Tallies>>>;

#[derive(Default)]
pub(super) struct Samples {
    watchers: CachePadded<AtomicUsize>,
    running: ArcSwap<Vec<Arc<Sample>>>,
}

#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) count: u64,
    pub(crate) errors: u64,
    pub(crate) took: Duration,
}

impl Samples {
    pub(super) fn are_wanted(&self) -> bool {
        self.watchers.load(Relaxed) != 0
    }

    pub(super) fn count(
        &self,
        operation: &Finished,
        (address, client): (IpAddr, Option<ClientId>),
    ) {
        let key = (address, client, operation.opcode);
        for sample in self.running.load().iter() {
            let mut tallies = sample.get_or_default().lock();
            let tally = tallies.entry(key).or_default();
            tally.count += 1;
            tally.errors += u64::from(!operation.status.is_ok());
            tally.took += Duration::from_nanos(operation.nanos);
        }
    }

    pub(super) fn take(&self, period: Duration) -> Tallies {
        let sample = Arc::new(Sample::new());
        self.running
            .rcu(|running| [&running[..], &[Arc::clone(&sample)]].concat());
        self.watchers.fetch_add(1, Relaxed);
        std::thread::sleep(period);
        self.watchers.fetch_sub(1, Relaxed);
        self.running.rcu(|running| {
            let others = running.iter().filter(|it| !Arc::ptr_eq(it, &sample));
            others.cloned().collect::<Vec<_>>()
        });

        let mut sums = Tallies::new();
        for shard in sample.iter() {
            let tallies = std::mem::take(&mut *shard.lock());
            for (key, tally) in tallies {
                let sum = sums.entry(key).or_default();
                sum.count += tally.count;
                sum.errors += tally.errors;
                sum.took += tally.took;
            }
        }
        sums
    }
}
