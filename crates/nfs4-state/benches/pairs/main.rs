//! Pairs of operations on unrelated owners and files, from 1 to 64 threads.
//!
//! An element is one pair, on any thread. `docs/scaling.md` gives the method.

mod peer;
mod worker;

use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use criterion::{BenchmarkId, Criterion, SamplingMode, Throughput};
use criterion::{criterion_group, criterion_main};
use nfs4_state::{Config, StateManager};

use crate::peer::Peer;
use crate::worker::{Worker, Workload};

const THREADS: [u32; 7] = [1, 2, 4, 8, 16, 32, 64];
/// Divided among the threads. Enough that one iteration under an instruction counter is steady.
const PAIRS_PER_ITERATION: u64 = 12_800;

#[derive(Clone, Copy)]
enum Clients {
    OnePerThread,
    OneForAll,
}

/// The time from the first thread's start to the last one's end, for so many `pairs` in all.
fn measure(workload: Workload, clients: Clients, threads: u32, pairs: u64) -> Duration {
    let state = StateManager::new(Config::new(1, [7; 16]));
    let common = Peer::connect(&state, "common");
    let ready = Barrier::new(threads as usize);
    let work = |index| {
        let peer = match clients {
            Clients::OnePerThread => Peer::connect(&state, &format!("client {index}")),
            Clients::OneForAll => common,
        };
        let mut worker = Worker::new(&state, peer, index, workload);
        ready.wait();
        let start = Instant::now();
        worker.run_pairs(pairs / u64::from(threads));
        (start, Instant::now())
    };
    let (starts, ends): (Vec<_>, Vec<_>) = thread::scope(|scope| {
        let running: Vec<_> = (0..threads)
            .map(|index| scope.spawn(move || work(index)))
            .collect();
        running.into_iter().map(|it| it.join().unwrap()).unzip()
    });
    let left = state.clients().counts();
    assert_eq!((left.opens, left.stateids, left.files), (0, 0, 0));
    *ends.iter().max().unwrap() - *starts.iter().min().unwrap()
}

fn pairs(criterion: &mut Criterion) {
    for (name, workload) in [
        ("open_close", Workload::OpenClose),
        ("sequenced_open_close", Workload::SequencedOpenClose),
        ("sequenced_lock_unlock", Workload::SequencedLockUnlock),
        ("sequenced_write_read", Workload::SequencedWriteRead),
    ] {
        let mut group = criterion.benchmark_group(name);
        group.sampling_mode(SamplingMode::Flat);
        group.throughput(Throughput::Elements(PAIRS_PER_ITERATION));
        for (layout, clients) in [
            ("client_per_thread", Clients::OnePerThread),
            ("one_client", Clients::OneForAll),
        ] {
            for threads in THREADS {
                group.bench_function(BenchmarkId::new(layout, threads), |bencher| {
                    bencher.iter_custom(|iterations| {
                        measure(workload, clients, threads, iterations * PAIRS_PER_ITERATION)
                    });
                });
            }
        }
        group.finish();
    }
}

/// All the cases together take less than a minute.
fn brief() -> Criterion {
    Criterion::default()
        .sample_size(10)
        .nresamples(2_000)
        .warm_up_time(Duration::from_millis(100))
        .measurement_time(Duration::from_millis(500))
}

criterion_group!(name = benches; config = brief(); targets = pairs);
criterion_main!(benches);
