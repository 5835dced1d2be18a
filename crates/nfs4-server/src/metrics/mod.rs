//! Counts and latencies of operations: `totals` since the start, and `samples` by client.
//!
//! Each thread has counts of its own, so requests share no lock and no written cache line. While
//! neither is wanted, not even the clock is read.

mod samples;
pub(crate) mod totals;

use std::net::IpAddr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use nfs4_state::ClientId;
use nfs4_wire::{OpCode, Status};

use crate::runtime::clock;
use samples::{Samples, Tallies};
use totals::OperationTotals;

pub(crate) struct Metrics {
    totals: Option<OperationTotals>,
    samples: Samples,
    panics: AtomicU64,
}

/// An operation that has ended.
pub(crate) struct Finished {
    pub(crate) opcode: OpCode,
    pub(crate) status: Status,
    pub(crate) nanos: u64,
}

impl Metrics {
    pub(crate) fn new(keeps_totals: bool) -> Self {
        Self {
            totals: keeps_totals.then(OperationTotals::default),
            samples: Samples::default(),
            panics: AtomicU64::new(0),
        }
    }

    pub(crate) fn totals(&self) -> Option<&OperationTotals> {
        self.totals.as_ref()
    }

    /// Sleeps for `period`, and returns what was counted meanwhile.
    pub(crate) fn sample(&self, period: Duration) -> Tallies {
        self.samples.take(period)
    }

    pub(crate) fn count_panic(&self) {
        self.panics.fetch_add(1, Relaxed);
    }

    pub(crate) fn panics(&self) -> u64 {
        self.panics.load(Relaxed)
    }

    /// The time in nanoseconds, if operations are being counted.
    pub(crate) fn start_timing(&self) -> Option<u64> {
        (self.totals.is_some() || self.samples.are_wanted()).then(clock::nanos)
    }

    /// `sender` gives the address, and in a session the client.
    #[inline]
    pub(crate) fn count(
        &self,
        mut operation: Finished,
        sender: impl FnOnce() -> (IpAddr, Option<ClientId>),
    ) {
        // Unknown opcodes share one label, so that clients cannot create labels.
        if !operation.status.is_ok() && operation.opcode.first_minor().is_none() {
            operation.opcode = OpCode::ILLEGAL;
        }
        if let Some(totals) = &self.totals {
            totals.count(&operation);
        }
        if self.samples.are_wanted() {
            self.samples.count(&operation, sender());
        }
    }
}
