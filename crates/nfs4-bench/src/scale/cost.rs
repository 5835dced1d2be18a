//! The CPU time and latency of one kind of request.

use std::time::Duration;

use crate::latency::Latencies;

#[derive(Default)]
pub(super) struct Cost {
    pub(super) latencies: Latencies,
    pub(super) cpu: Duration,
}

impl Cost {
    pub(super) fn cpu_us(&self) -> f64 {
        self.cpu.as_secs_f64() * 1e6 / self.latencies.count() as f64
    }

    pub(super) fn median_us(&self) -> f64 {
        self.latencies.percentile(50.0).as_secs_f64() * 1e6
    }
}
