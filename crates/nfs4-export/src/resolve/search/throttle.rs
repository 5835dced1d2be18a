//! The share of a thread that may go into searches which find nothing.

use std::time::{Duration, Instant};

/// Searches that find nothing get one part in this many of a thread's time.
const SHARE: u32 = 4;
/// How much idle time can be saved up.
const BURST: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct ScanThrottle {
    /// The time spent since the last answer.
    spent: Duration,
    /// [`BURST`] after the end of the pause.
    paid_at: Option<Instant>,
}

impl ScanThrottle {
    pub(super) fn is_paused(&self, now: Instant) -> bool {
        self.paid_at.is_some_and(|paid_at| paid_at > now + BURST)
    }

    pub(super) fn note_work(&mut self, time: Duration) {
        self.spent += time;
    }

    pub(super) fn note_found(&mut self) {
        self.spent = Duration::ZERO;
    }

    pub(super) fn note_absent(&mut self, now: Instant) {
        let spent = std::mem::take(&mut self.spent);
        let start = self.paid_at.map_or(now, |paid_at| paid_at.max(now));
        self.paid_at = Some((start + spent * SHARE).min(now + BURST + LONGEST_PAUSE));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endless_searches_in_vain_get_their_share_and_others_no_pause() {
        let (mut throttle, start) = (ScanThrottle::default(), Instant::now());
        let (step, mut searches) = (Duration::from_millis(100), 0);
        throttle.note_work(1000 * step);
        throttle.note_found();
        for now in (0..1000).map(|steps| start + steps * step) {
            if !throttle.is_paused(now) {
                throttle.note_work(step);
                throttle.note_absent(now);
                searches += 1;
            }
        }
        assert!((250..260).contains(&searches), "{searches}");
    }
}
