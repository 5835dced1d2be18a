//! What operations cost: `totals` and `by_export` since the start, and `samples` for `nfs4d top`.
//!
//! Each thread has counts of its own, so requests share no lock and no written cache line. While
//! none are wanted, not even the clock is read. Start at [`Metrics::count`].

mod busiest;
mod by_export;
pub(crate) mod samples;
pub(crate) mod scope;
mod tally;
pub(crate) mod totals;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use nfs4_export::{Exports, Handle, NOBODY};
use nfs4_state::ClientId;
use nfs4_wire::{OpCode, Status};

use crate::runtime::clock;
use by_export::ExportTotals;
use samples::Samples;
pub(crate) use tally::Tally;
use totals::OperationTotals;

pub(crate) struct Metrics {
    totals: Option<(OperationTotals, ExportTotals)>,
    samples: Samples,
    panics: AtomicU64,
}

/// An operation that has ended.
pub(crate) struct Finished {
    pub(crate) opcode: OpCode,
    pub(crate) status: Status,
    /// Its latency, without `throttled_nanos`.
    pub(crate) nanos: u64,
    pub(crate) throttled_nanos: u64,
    /// The data of a WRITE, READ or READ_PLUS.
    pub(crate) bytes: u64,
}

/// Who sent a request.
#[derive(Clone, Copy)]
pub(crate) struct Origin {
    pub(crate) address: IpAddr,
    /// Known only in a session.
    pub(crate) client: Option<ClientId>,
    /// The credential's, before squashing.
    pub(crate) uid: Option<u32>,
}

impl Origin {
    /// The user whose shares and rate limits the request counts against.
    pub(crate) fn user(&self) -> u32 {
        self.uid.unwrap_or(NOBODY)
    }
}

/// An operation, or a part of one that is counted by itself.
struct Work<'a> {
    opcode: OpCode,
    tally: Tally,
    /// `None` outside the exports.
    file: Option<&'a Handle>,
}

impl Metrics {
    pub(crate) fn new(keeps_totals: bool) -> Self {
        Self {
            totals: keeps_totals.then(Default::default),
            samples: Samples::default(),
            panics: AtomicU64::new(0),
        }
    }

    pub(crate) fn totals(&self) -> Option<&OperationTotals> {
        self.totals.as_ref().map(|(by_operation, _)| by_operation)
    }

    /// The totals of the present exports. Those of all others are forgotten.
    pub(crate) fn settle_exports(&self, exports: &Exports) -> BTreeMap<PathBuf, Tally> {
        let totals = self.totals.as_ref();
        totals.map_or_else(BTreeMap::new, |(_, by_export)| by_export.settle(exports))
    }

    pub(crate) fn samples(&self) -> &Samples {
        &self.samples
    }

    pub(crate) fn count_panic(&self) {
        self.panics.fetch_add(1, Relaxed);
    }

    pub(crate) fn panics(&self) -> u64 {
        self.panics.load(Relaxed)
    }

    /// The time in nanoseconds, if operations are being counted.
    #[inline]
    pub(crate) fn start_timing(&self) -> Option<u64> {
        (self.totals.is_some() || self.samples.are_wanted()).then(clock::nanos)
    }

    /// Counts an operation, also for `file` and its export.
    #[inline]
    pub(crate) fn count(
        &self,
        mut operation: Finished,
        file: Option<&Handle>,
        origin: impl FnOnce() -> Origin,
    ) {
        let has_failed = !operation.status.is_ok();
        // Unknown opcodes share one label, so that clients cannot create labels.
        if has_failed && operation.opcode.first_minor().is_none() {
            operation.opcode = OpCode::ILLEGAL;
        }
        if let Some(totals) = self.totals() {
            totals.count(&operation);
        }
        let (bytes_read, bytes_written) = match operation.opcode {
            _ if has_failed => (0, 0),
            OpCode::WRITE => (0, operation.bytes),
            _ => (operation.bytes, 0),
        };
        let tally = Tally {
            count: 1,
            errors: has_failed.into(),
            nanos: operation.nanos,
            throttled_nanos: operation.throttled_nanos,
            bytes_read,
            bytes_written,
        };
        let (opcode, file) = (operation.opcode, file.filter(|it| !it.is_pseudo()));
        self.add(
            &Work {
                opcode,
                tally,
                file,
            },
            origin,
        );
    }

    /// Counts data that a COPY has moved, before or after its reply.
    pub(crate) fn count_copied(&self, bytes: u64, from: &Handle, to: &Handle, origin: Origin) {
        let (mut read, mut written) = (Tally::default(), Tally::default());
        (read.bytes_read, written.bytes_written) = (bytes, bytes);
        for (tally, file) in [(read, Some(from)), (written, Some(to))] {
            let opcode = OpCode::COPY;
            self.add(
                &Work {
                    opcode,
                    tally,
                    file,
                },
                || origin,
            );
        }
    }

    /// Counts a wait for a rate limit that is outside its operation, such as a background COPY's.
    pub(crate) fn count_throttled(
        &self,
        opcode: OpCode,
        nanos: u64,
        file: &Handle,
        origin: Origin,
    ) {
        let tally = Tally {
            throttled_nanos: nanos,
            ..Tally::default()
        };
        let file = Some(file);
        self.add(
            &Work {
                opcode,
                tally,
                file,
            },
            || origin,
        );
    }

    #[inline]
    fn add(&self, work: &Work<'_>, origin: impl FnOnce() -> Origin) {
        if let Some((_, by_export)) = &self.totals
            && let (Some(export), Some(tally)) = (work.export(), work.without_framing())
        {
            by_export.add(export, tally);
        }
        if self.samples.are_wanted() {
            self.samples.count(work, origin());
        }
    }
}

impl Work<'_> {
    fn export(&self) -> Option<u64> {
        self.file.map(Handle::export_id)
    }

    /// What counts for a user, client, file or export. The operations that only frame a request
    /// would triple its count, and differently in each minor version. They count if they fail, and
    /// so does the time for which they were throttled.
    #[inline]
    fn without_framing(&self) -> Option<Tally> {
        let frames = matches!(
            self.opcode,
            OpCode::SEQUENCE
                | OpCode::PUTFH
                | OpCode::PUTROOTFH
                | OpCode::PUTPUBFH
                | OpCode::GETFH
                | OpCode::SAVEFH
                | OpCode::RESTOREFH
        );
        if !frames || self.tally.errors != 0 {
            return Some(self.tally);
        }
        let throttled_nanos = self.tally.throttled_nanos;
        (throttled_nanos != 0).then(|| Tally {
            throttled_nanos,
            ..Tally::default()
        })
    }
}
