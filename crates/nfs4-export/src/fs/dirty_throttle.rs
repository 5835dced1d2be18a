//! Bounds the written data of one file system that is not on its disk yet. Writers take no lock.
//!
//! Writeback starts at half of the low watermark. Above the low watermark writers are paced, and if the
//! high one is reached all the same, they wait until the low one is.

use super::pacer::Pacer;
use crate::settings::Watermarks;
use crossbeam_utils::CachePadded;
use event_listener::Event;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::task::Poll;
use std::time::{Duration, Instant};

/// The count falls by one piece at a time, so pacing is smooth only if many fit between the watermarks.
const PIECES_BETWEEN_MARKS: u64 = 32;
/// A smaller piece would cost the disk more in seeks and commands than in data.
const SMALLEST_PIECE: u64 = 256 << 10;
/// A sync can have to wait for one piece of later data.
const LARGEST_PIECE: u64 = 8 << 20;

pub(crate) struct DirtyThrottle {
    marks: Watermarks,
    counts: CachePadded<Counts>,
    congested: AtomicBool,
    fell_to_low: Event,
    pacer: CachePadded<Pacer>,
    /// The pacer's times count from this.
    epoch: Instant,
}

#[derive(Default)]
struct Counts {
    unwritten: AtomicU64,
    /// The bytes added since writeback was last started for every file.
    since_writeback: AtomicU64,
}

impl DirtyThrottle {
    pub(crate) fn new(marks: Watermarks) -> Self {
        Self {
            marks,
            counts: CachePadded::default(),
            congested: AtomicBool::new(false),
            fell_to_low: Event::new(),
            pacer: CachePadded::new(Pacer::new(marks)),
            epoch: Instant::now(),
        }
    }

    pub(crate) fn unwritten(&self) -> u64 {
        self.counts.unwritten.load(SeqCst)
    }

    /// How much of a file is written back at a time.
    pub(crate) fn piece_bytes(&self) -> u64 {
        let between_marks = self.marks.high.saturating_sub(self.marks.low);
        (between_marks / PIECES_BETWEEN_MARKS).clamp(SMALLEST_PIECE, LARGEST_PIECE)
    }

    /// Call it before anything can subtract the bytes, and then call `stop_writers_if_full`.
    pub(crate) fn add(&self, bytes: u64) {
        self.counts.unwritten.fetch_add(bytes, SeqCst);
    }

    pub(crate) fn stop_writers_if_full(&self) {
        if self.unwritten() >= self.marks.high {
            self.congested.store(true, SeqCst);
            // A sync may have ended in between, before `congested` was set.
            self.subtract(0);
        }
    }

    pub(crate) fn subtract(&self, bytes: u64) {
        let before = self.counts.unwritten.fetch_sub(bytes, SeqCst);
        if before - bytes <= self.marks.low && (before > self.marks.low || self.is_congested()) {
            self.congested.store(false, SeqCst);
            self.pacer.forget_turns();
            self.fell_to_low.notify(usize::MAX);
        }
    }

    /// Subtracts bytes that the disk has been writing since `began`.
    pub(crate) fn subtract_written(&self, bytes: u64, began: Instant) {
        if bytes == 0 {
            return;
        }
        // With little to write, the time would show the disk's latency and not its rate.
        if self.unwritten() > self.writeback_threshold() {
            let (began, ended) = (began - self.epoch, self.epoch.elapsed());
            self.pacer.note_writeback(bytes, began, ended);
        }
        self.subtract(bytes);
    }

    fn writeback_threshold(&self) -> u64 {
        self.marks.low / 2
    }

    /// Whether the caller must start writeback, now that `bytes` more are counted. This keeps the data
    /// that no writeback will cover below the low watermark, so waiting writers are sure to be woken.
    pub(crate) fn is_writeback_due(&self, bytes: u64) -> bool {
        let threshold = self.writeback_threshold();
        let since = &self.counts.since_writeback;
        // A caller that loses the race must not reset what has been counted after the winner.
        let claim = |count| (count > threshold).then_some(0);
        since.fetch_add(bytes, SeqCst) + bytes > threshold
            && self.unwritten() > threshold
            && since.fetch_update(SeqCst, SeqCst, claim).is_ok()
    }

    pub(crate) fn is_congested(&self) -> bool {
        self.congested.load(SeqCst)
    }

    pub(crate) fn is_paced(&self) -> bool {
        self.unwritten() > self.marks.low || self.is_congested()
    }

    pub(crate) fn has_room_for_light_writes(&self) -> bool {
        self.unwritten() < self.marks.high.saturating_add(self.marks.high / 8)
    }

    /// How long a write of `bytes` should wait for its turn. While writers are stopped it gets none.
    pub(crate) fn take_turn(&self, bytes: u64) -> Duration {
        let unwritten = self.unwritten();
        if unwritten <= self.marks.low || self.is_congested() {
            return Duration::ZERO;
        }
        self.pacer.take_turn(bytes, unwritten, self.epoch.elapsed())
    }

    pub(crate) async fn wait_for_low_watermark_or(&self, timer: impl Future<Output = ()>) {
        let (mut fell_to_low, mut timer) = (pin!(self.fell_to_low.listen()), pin!(timer));
        if self.unwritten() > self.marks.low {
            poll_fn(|context| match fell_to_low.as_mut().poll(context) {
                Poll::Pending => timer.as_mut().poll(context),
                ready => ready,
            })
            .await;
        }
    }

    pub(crate) async fn wait_for_room(&self) {
        while self.is_congested() {
            let fell_to_low = self.fell_to_low.listen();
            if self.is_congested() {
                fell_to_low.await;
            }
        }
    }
}
