//! One client's latency while another writes as fast as it can.

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use nfs4_client::{Client, Open};
use nfs4_wire::{FileHandle, Stability};
use tokio::task::LocalSet;
use tokio::time::sleep;

use super::{Endpoint, Row, Setup, Testbed, expect_empty, for_each};
use crate::latency::Latencies;
use crate::servers::nfs4d::Durability;

const FLOODS: [(&str, usize); 2] = [("1 MiB flood", 1 << 20), ("8 KiB flood", 8 << 10)];
/// Each file has one WRITE in flight.
const FLOODED_FILES: usize = 32;
const FILE_BYTES: usize = 64 << 20;
/// The pause between probes. Without it, most samples would come from the moments when the server
/// is quick.
const PAUSE: Duration = Duration::from_millis(1);

#[derive(Clone, Copy)]
enum Probe {
    GetAttr,
    Create,
    LocalCreate,
}

const PROBES: [(&str, Probe); 3] = [
    ("GETATTR", Probe::GetAttr),
    ("create", Probe::Create),
    ("local create", Probe::LocalCreate),
];

pub(super) async fn run(setup: &Setup) -> Result<Vec<Row>> {
    let testbed = Testbed::start(setup, 0, Durability::Sync)?;
    let (client, root) = testbed.endpoint.connect_to_root().await?;
    let probe_client = ProbeClient {
        testbed: &testbed,
        file: client.create_file(&root, "watched", 0o644).await?,
        client,
        root,
    };
    let alone = probe_client.measure(setup).await?;
    let mut rows = Vec::from_iter(report("alone", &alone, &alone, 0.0));
    for (name, block) in FLOODS {
        let flood = Flood::start(testbed.endpoint, block, setup.shrunk(FILE_BYTES))?;
        // The flood gets a round to fill the server's buffers.
        while flood.written() == 0 && !flood.thread.is_finished() {
            sleep(PAUSE).await;
        }
        sleep(setup.round).await;
        let (began, before) = (Instant::now(), flood.written());
        let beside = probe_client.measure(setup).await.context(name)?;
        let rate = (flood.written() - before) as f64 / began.elapsed().as_secs_f64();
        flood.stop().context(name)?;
        setup.scratch.sync(&testbed.scratch.export())?;
        rows.extend(report(name, &beside, &alone, rate));
    }
    Ok(rows)
}

fn report(flood: &str, beside: &[Latencies; 3], alone: &[Latencies; 3], rate: f64) -> [Row; 3] {
    let ms = Latencies::percentile_ms;
    std::array::from_fn(|probe| {
        let (beside, alone) = (&beside[probe], &alone[probe]);
        Row::new(format!("{}, {flood}", PROBES[probe].0))
            .with("samples", beside.count() as f64, 0)
            .with("p50_ms", ms(beside, 50.0), 3)
            .with("p99_ms", ms(beside, 99.0), 3)
            .with("p99_ratio", ms(beside, 99.0) / ms(alone, 99.0), 1)
            .with("flood_mib_s", rate / f64::from(1 << 20), 0)
    })
}

struct ProbeClient<'a> {
    testbed: &'a Testbed,
    client: Client,
    root: FileHandle,
    file: FileHandle,
}

impl ProbeClient<'_> {
    /// The probes take turns round by round.
    async fn measure(&self, setup: &Setup) -> Result<[Latencies; 3]> {
        let mut all = <[Latencies; 3]>::default();
        for _ in 0..setup.rounds {
            for ((name, probe), latencies) in PROBES.into_iter().zip(&mut all) {
                let began = Instant::now();
                loop {
                    sleep(PAUSE).await;
                    let sent = Instant::now();
                    self.probe(probe).await.context(name)?;
                    latencies.record(sent.elapsed());
                    if began.elapsed() >= setup.round {
                        break;
                    }
                }
            }
        }
        Ok(all)
    }

    async fn probe(&self, probe: Probe) -> Result<()> {
        let name = format!("new-{:016x}", fastrand::u64(..));
        match probe {
            Probe::GetAttr => expect_empty(&self.client, &self.file).await?,
            Probe::Create => drop(self.client.create_file(&self.root, name, 0o644).await?),
            Probe::LocalCreate => {
                File::create_new(self.testbed.scratch.export().join(name))?.sync_all()?;
            }
        }
        Ok(())
    }
}

/// A client on a thread of its own, which also ends when its server does.
struct Flood {
    progress: Arc<Progress>,
    thread: JoinHandle<Result<()>>,
}

#[derive(Default)]
struct Progress {
    written: AtomicU64,
    should_stop: AtomicBool,
}

impl Flood {
    fn start(endpoint: Endpoint, block: usize, file_bytes: usize) -> Result<Self> {
        let progress = Arc::<Progress>::default();
        let shared = Arc::clone(&progress);
        let thread = thread::Builder::new().spawn(move || {
            let runtime = crate::runtime::single_threaded()?;
            LocalSet::new().block_on(&runtime, write_files(endpoint, block, file_bytes, shared))
        })?;
        Ok(Self { progress, thread })
    }

    fn written(&self) -> u64 {
        self.progress.written.load(Relaxed)
    }

    fn stop(self) -> Result<()> {
        self.progress.should_stop.store(true, Relaxed);
        self.thread.join().expect("the flood does not panic")
    }
}

/// Writes each file from its start to its end, over and over, and then removes it.
async fn write_files(
    endpoint: Endpoint,
    block: usize,
    file_bytes: usize,
    progress: Arc<Progress>,
) -> Result<()> {
    let (client, root) = endpoint.connect_to_root().await?;
    let mut data = vec![0; block];
    fastrand::fill(&mut data);
    let (data, size) = (Bytes::from(data), block as u32);
    let writing = for_each(0..FLOODED_FILES, async move |index| {
        let (name, mut owner) = (format!("flood-{index}"), client.open_owner("flood"));
        let how = Open::write().create_new(0o644);
        let file = owner.open(&root, &name, how).await?;
        for offset in (0..file_bytes as u64).step_by(block).cycle() {
            let (data, stable) = (data.clone(), Stability::Unstable);
            let written = client.write(&file.handle, file.stateid, offset, data, stable);
            let count = written.await?.count;
            ensure!(count == size, "the server wrote {count} of {size} bytes");
            progress.written.fetch_add(count.into(), Relaxed);
            if progress.should_stop.load(Relaxed) {
                break;
            }
        }
        owner.close(&file).await?;
        client.remove(&root, &name).await?;
        Ok(())
    });
    writing.await.map(drop)
}
