//! The control: threads that use as much CPU as a neighbour did, and send no request.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::time::{ClockId, clock_gettime};

/// Each thread spins and sleeps once in this time.
const PERIOD: Duration = Duration::from_millis(10);

/// How many cores were busy for a while.
#[derive(Clone, Copy)]
pub(super) struct Slice {
    pub(super) length: Duration,
    pub(super) cores: f64,
}

pub(super) fn length(load: &[Slice]) -> Duration {
    load.iter().map(|slice| slice.length).sum()
}

pub(super) fn thread_cpu_time() -> Duration {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    Duration::try_from(time).expect("CPU time is not negative")
}

/// Repeats `load` slice by slice on as few threads as it takes, and returns the mean number of
/// cores that the threads used.
pub(super) async fn replay(load: &[Slice]) -> Result<f64> {
    let (load, mut threads) = (Arc::<[Slice]>::from(load), Vec::new());
    for core in 0..thread::available_parallelism()?.get() {
        let load = Arc::clone(&load);
        threads.push(thread::Builder::new().spawn(move || replay_on_one_core(&load, core))?);
    }
    tokio::time::sleep(length(&load)).await;
    let join = |it: thread::JoinHandle<Duration>| it.join().expect("spinning does not panic");
    let burned: Duration = threads.into_iter().map(join).sum();
    Ok(burned.div_duration_f64(length(&load)))
}

fn replay_on_one_core(load: &[Slice], core: usize) -> Duration {
    let (mut end, mut due) = (Instant::now(), Duration::ZERO);
    for slice in load {
        let periods = slice.length.div_duration_f64(PERIOD).ceil() as u32;
        let share = (slice.cores - core as f64).clamp(0.0, 1.0);
        for _ in 0..periods {
            end += slice.length / periods;
            due += (slice.length / periods).mul_f64(share);
            while thread_cpu_time() < due && Instant::now() < end {}
            thread::sleep(end.saturating_duration_since(Instant::now()));
        }
    }
    thread_cpu_time()
}
