//! A rate limit for log lines that clients can provoke.
//!
//! Each call site has one atomic in a `static`. governor has the same algorithm, but its limiter
//! cannot be built in a `const`, and it would replace only `admits_at`.

use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

const BURST: u64 = 10;
const SECONDS_PER_LINE: u64 = 6;

/// Lets a burst of lines through, then one every few seconds.
#[derive(Default)]
pub struct LogLimit {
    /// The second at which the whole burst is available again.
    refilled_at: AtomicU64,
}

impl LogLimit {
    pub const fn new() -> Self {
        Self {
            refilled_at: AtomicU64::new(0),
        }
    }

    pub fn admits(&self) -> bool {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        self.admits_at(START.elapsed().as_secs())
    }

    fn admits_at(&self, now: u64) -> bool {
        let charge = |refilled_at: u64| {
            let next = refilled_at.max(now) + SECONDS_PER_LINE;
            (next <= now + BURST * SECONDS_PER_LINE).then_some(next)
        };
        let charged = self.refilled_at.fetch_update(Relaxed, Relaxed, charge);
        charged.is_ok()
    }
}

/// `limited!(warn, ...)` is `tracing::warn!(...)` under a limit of its own.
#[macro_export]
macro_rules! limited {
    ($level:ident, $($message:tt)+) => {{
        static LIMIT: $crate::LogLimit = $crate::LogLimit::new();
        if LIMIT.admits() {
            tracing::$level!($($message)+);
        }
    }};
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_passes_and_then_one_line_every_few_seconds() {
        let limit = LogLimit::new();
        let admitted = |now| (0..100).filter(|_| limit.admits_at(now)).count();
        assert_eq!(admitted(0), 10);
        assert_eq!(admitted(5), 0);
        assert_eq!(admitted(6), 1);
        assert_eq!(admitted(1000), 10);
    }
}
