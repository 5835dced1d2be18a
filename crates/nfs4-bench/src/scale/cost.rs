//! The CPU time and latency of one kind of request.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::latency::Latencies;
use crate::servers::RunningServer;

#[derive(Default)]
pub(super) struct Cost {
    latencies: Latencies,
    cpu: Duration,
}

impl Cost {
    pub(super) async fn time<T>(&mut self, request: impl Future<Output = T>) -> T {
        let sent = Instant::now();
        let outcome = request.await;
        self.latencies.record(sent.elapsed());
        outcome
    }

    /// Times one request after another for `length`, and adds the CPU time that `server` used.
    pub(super) async fn add_round<F: Future<Output = Result<()>>>(
        &mut self,
        server: &RunningServer,
        length: Duration,
        request: impl Fn() -> F,
    ) -> Result<()> {
        let (cpu_before, began) = (server.cpu_time()?, Instant::now());
        self.time(request()).await?;
        while began.elapsed() < length {
            self.time(request()).await?;
        }
        self.cpu += server.cpu_time()? - cpu_before;
        Ok(())
    }

    pub(super) fn cpu_us(&self) -> f64 {
        self.cpu.as_secs_f64() * 1e6 / self.latencies.count() as f64
    }

    pub(super) fn median_us(&self) -> f64 {
        self.latencies.percentile_us(50.0)
    }
}
