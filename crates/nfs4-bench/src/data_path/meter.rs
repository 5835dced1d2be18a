//! Timing one round of a workload.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nfs4_wire::Status;

use crate::data_path::OpenFiles;
use crate::latency::Latencies;
use crate::servers::RunningServer;

/// How the Linux client backs off after DELAY: the pause starts at this, and doubles up to
/// `LONGEST_PAUSE`.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

/// The deadline and the counters that the streams of one round share.
pub struct Meter {
    deadline: Instant,
    requests: Cell<u64>,
    latencies: RefCell<Latencies>,
}

pub struct Round {
    pub elapsed: Duration,
    /// All requests that were sent, whether or not they count toward the rate.
    pub requests: u64,
    /// Only of the requests that count toward the rate.
    pub latencies: Latencies,
    /// Known only for a server that this program started.
    pub server_cpu: Option<Duration>,
}

impl Meter {
    /// Runs all the streams at once, until each has ended. It needs a `LocalSet`.
    pub async fn run(
        load: &OpenFiles,
        length: Duration,
        server: Option<&RunningServer>,
    ) -> Result<Round> {
        let cpu_time = || server.map(RunningServer::cpu_time).transpose();
        let (cpu_before, started) = (cpu_time()?, Instant::now());
        let meter = Rc::new(Self {
            deadline: started + length,
            requests: Cell::new(0),
            latencies: RefCell::default(),
        });
        let mut streams = tokio::task::JoinSet::new();
        for stream in load.streams(&meter) {
            streams.spawn_local(stream);
        }
        while let Some(outcome) = streams.join_next().await {
            outcome??;
        }
        let (elapsed, cpu_after) = (started.elapsed(), cpu_time()?);
        let latencies = meter.latencies.take();
        let has_samples = latencies.count() > 0;
        ensure!(has_samples, "no request was made; raise --seconds");
        Ok(Round {
            elapsed,
            requests: meter.requests.get(),
            latencies,
            server_cpu: cpu_after.zip(cpu_before).map(|(end, start)| end - start),
        })
    }

    pub fn is_time_up(&self) -> bool {
        Instant::now() >= self.deadline
    }

    /// Sends a request, and repeats it after DELAY. `counts` says whether it counts toward the
    /// rate.
    pub async fn request<T>(
        &self,
        counts: bool,
        send: impl AsyncFn() -> nfs4_client::Result<T>,
    ) -> Result<T> {
        let (started, mut pause) = (Instant::now(), FIRST_PAUSE);
        loop {
            self.requests.set(self.requests.get() + 1);
            let outcome = send().await;
            let is_delay = matches!(&outcome, Err(error) if error.status() == Some(Status::DELAY));
            if !is_delay || started.elapsed() >= crate::retry::RETRY_LIMIT {
                if counts {
                    self.latencies.borrow_mut().record(started.elapsed());
                }
                return Ok(outcome?);
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }
}
