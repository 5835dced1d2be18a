//! Spaces out writes so that they arrive about as fast as the disk takes them.
//!
//! Between the watermarks, writes take turns. A turn lasts as long as the disk needs for the write's
//! bytes, times a factor that grows from zero at the low watermark. So the unwritten data settles where
//! the factor is one, and an error in the disk's measured rate only moves that level.
//!
//! Time is an input, counted from any fixed moment. Only threads that sync take the lock.

use crate::settings::Watermarks;
use parking_lot::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

const MIB: u64 = 1 << 20;
/// Assumed until the disk has been measured, with the weight of one mebibyte.
const FIRST_TIME_PER_MIB: Duration = Duration::from_millis(4);
/// A timer cannot wait for less. A shorter delay is left to add up with those of later writes.
const SHORTEST_DELAY: Duration = Duration::from_millis(1);

pub(super) struct Pacer {
    marks: Watermarks,
    nanoseconds_per_mib: AtomicU64,
    /// When the last turn that was given out ends, in nanoseconds.
    turns_end: AtomicU64,
    recent: Mutex<RecentWriteback>,
}

struct RecentWriteback {
    bytes: u64,
    /// The time in which at least one piece or sync was in progress.
    busy: Duration,
    last_end: Duration,
}

impl Pacer {
    pub(super) fn new(marks: Watermarks) -> Self {
        Self {
            marks,
            nanoseconds_per_mib: AtomicU64::new(FIRST_TIME_PER_MIB.as_nanos() as u64),
            turns_end: AtomicU64::new(0),
            recent: Mutex::new(RecentWriteback {
                bytes: MIB,
                busy: FIRST_TIME_PER_MIB,
                last_end: Duration::ZERO,
            }),
        }
    }

    /// Measures the disk by `bytes` that it was writing from `began` until `ended`.
    pub(super) fn note_writeback(&self, bytes: u64, began: Duration, ended: Duration) {
        let mut recent = self.recent.lock();
        let began = began.max(recent.last_end);
        recent.busy += ended.saturating_sub(began);
        recent.last_end = ended.max(began);
        recent.bytes += bytes;
        let per_byte = recent.busy.as_nanos() as f64 / recent.bytes as f64;
        (self.nanoseconds_per_mib).store((per_byte * MIB as f64) as u64, Relaxed);
        // Older measurements fade.
        if recent.bytes > self.marks.high {
            recent.bytes /= 2;
            recent.busy /= 2;
        }
    }

    /// Gives a write of `bytes` its turn, and returns how long it must wait.
    pub(super) fn take_turn(&self, bytes: u64, unwritten: u64, now: Duration) -> Duration {
        let disk_time = self.nanoseconds_per_mib.load(Relaxed) as f64 * bytes as f64 / MIB as f64;
        let (turn, now) = (
            (disk_time * self.factor(unwritten)) as u64,
            now.as_nanos() as u64,
        );
        let extend = |end: u64| end.max(now).saturating_add(turn);
        let before = (self.turns_end).fetch_update(Relaxed, Relaxed, |end| Some(extend(end)));
        let delay = Duration::from_nanos(extend(before.unwrap_or(now)) - now);
        match delay < SHORTEST_DELAY {
            true => Duration::ZERO,
            false => delay,
        }
    }

    /// For when the writers that wait are let go early.
    pub(super) fn forget_turns(&self) {
        self.turns_end.store(0, Relaxed);
    }

    /// It is one at about a quarter of the way up, which leaves the rest for a disk that pauses, and
    /// rises steeply to about twenty at the high watermark.
    fn factor(&self, unwritten: u64) -> f64 {
        let Watermarks { high, low } = self.marks;
        let used = unwritten.saturating_sub(low) as f64 / high.saturating_sub(low).max(1) as f64;
        let used = used.min(0.98);
        3.0 * used / (1.0 - used).sqrt()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MARKS: Watermarks = Watermarks {
        high: 256 * MIB,
        low: 192 * MIB,
    };
    const MILLISECOND: Duration = Duration::from_millis(1);

    fn first_delay(pacer: &Pacer, unwritten: u64) -> Duration {
        pacer.forget_turns();
        pacer.take_turn(64 * MIB, unwritten, Duration::ZERO)
    }

    #[test]
    fn the_delay_grows_from_nothing_at_the_low_watermark() {
        let pacer = Pacer::new(MARKS);
        assert_eq!(first_delay(&pacer, MARKS.low), Duration::ZERO);
        let levels = (MARKS.low..MARKS.high).step_by(MIB as usize);
        let delays: Vec<_> = levels.map(|level| first_delay(&pacer, level)).collect();
        assert!(delays.is_sorted_by(|lower, higher| lower < higher));
    }

    #[test]
    fn turns_follow_each_other_and_idle_time_is_not_saved_up() {
        let (pacer, level) = (Pacer::new(MARKS), 224 * MIB);
        let delay_at = |now| pacer.take_turn(MIB, level, now);
        let turn = delay_at(Duration::ZERO);
        assert_eq!(delay_at(Duration::ZERO), 2 * turn);
        assert_eq!(delay_at(turn), 2 * turn);
        assert_eq!(delay_at(1000 * turn), turn);
    }

    #[test]
    fn delays_too_short_for_a_timer_add_up() {
        let pacer = Pacer::new(MARKS);
        let delays = (0..256).map(|_| pacer.take_turn(4096, 224 * MIB, Duration::ZERO));
        let delays: Vec<_> = delays.collect();
        assert_eq!(delays[0], Duration::ZERO);
        let whole = Pacer::new(MARKS).take_turn(MIB, 224 * MIB, Duration::ZERO);
        assert!(delays[255].abs_diff(whole) < Duration::from_micros(1));
    }

    #[test]
    fn the_rate_counts_neither_idle_time_nor_any_time_twice() {
        let delay_after = |writebacks: &[(u32, u32)]| {
            let pacer = Pacer::new(MARKS);
            for &(began, ended) in writebacks {
                pacer.note_writeback(8 * MIB, began * MILLISECOND, ended * MILLISECOND);
            }
            first_delay(&pacer, 224 * MIB)
        };
        let in_a_row = delay_after(&[(0, 100), (100, 200)]);
        assert_eq!(delay_after(&[(0, 100), (900, 1000)]), in_a_row);
        assert_eq!(delay_after(&[(0, 100), (0, 200)]), in_a_row);
        assert!(delay_after(&[(0, 200), (200, 400)]) > in_a_row);
    }

    /// Eight writers with no cost of their own, and a disk whose rate changes.
    #[test]
    fn writers_settle_at_the_rate_of_the_disk_between_the_watermarks() {
        const WRITERS: u32 = 8;
        const PIECE: u64 = 2 * MIB;
        let (pacer, mut now, mut unwritten) = (Pacer::new(MARKS), Duration::ZERO, MARKS.low);
        let mut turns = [Duration::ZERO; WRITERS as usize];
        for milliseconds_per_mib in [2, 10, 40, 5] {
            let piece_time = 2 * milliseconds_per_mib * MILLISECOND;
            let even_delay = WRITERS * milliseconds_per_mib * MILLISECOND;
            for piece in 0..1000 {
                let (began, is_settled) = (now, piece >= 800);
                while now < began + piece_time {
                    now += MILLISECOND;
                    for turn in turns.iter_mut().filter(|turn| **turn <= now) {
                        unwritten += MIB;
                        let delay = pacer.take_turn(MIB, unwritten, now);
                        assert!(unwritten < MARKS.high);
                        assert!(!is_settled || delay.abs_diff(even_delay) < even_delay / 4);
                        *turn = now + delay;
                    }
                }
                pacer.note_writeback(PIECE, began, now);
                unwritten -= PIECE;
                if unwritten <= MARKS.low {
                    assert!(!is_settled);
                    pacer.forget_turns();
                    turns.fill(now);
                }
            }
        }
    }
}
