//! Latency percentiles.

use std::time::Duration;

use hdrhistogram::Histogram;

const LONGEST: Duration = Duration::from_secs(3600);

/// A distribution of durations, to three significant digits.
#[derive(Debug, Clone)]
pub struct Latencies(Histogram<u64>);

impl Default for Latencies {
    fn default() -> Self {
        Self(Histogram::new_with_max(LONGEST.as_nanos() as u64, 3).expect("the bounds are valid"))
    }
}

impl Latencies {
    pub fn record(&mut self, latency: Duration) {
        self.0.saturating_record(latency.as_nanos() as u64);
    }

    /// Also records the requests that were due, one in each `interval`, while this one waited.
    /// Otherwise a stall of any length would be a single sample.
    pub fn record_with_missed(&mut self, latency: Duration, interval: Duration) {
        let [latency, interval] = [latency.min(LONGEST), interval].map(|it| it.as_nanos() as u64);
        let recorded = self.0.record_correct(latency, interval);
        recorded.expect("it is within the bounds");
    }

    pub fn add(&mut self, other: &Self) {
        self.0.add(&other.0).expect("the bounds are the same");
    }

    pub fn count(&self) -> u64 {
        self.0.len()
    }

    /// The latency that `percent` of the samples did not exceed, in microseconds.
    pub fn percentile_us(&self, percent: f64) -> f64 {
        self.0.value_at_percentile(percent) as f64 / 1e3
    }

    pub fn percentile_ms(&self, percent: f64) -> f64 {
        self.percentile_us(percent) / 1e3
    }
}
