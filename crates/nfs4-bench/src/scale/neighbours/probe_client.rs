//! The well-behaved client whose latency is measured. It has a thread of its own.

use std::cell::{Cell, RefCell};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nfs4_client::{Client, Error, Open, OpenFile};
use nfs4_wire::{FileHandle, LockType, Status, attr};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::TIMEOUT;
use crate::latency::Latencies;
use crate::scale::Endpoint;

const CONTENTS: [u8; 4096] = [b'x'; 4096];
/// The mean time between two requests of one kind.
const INTERVAL: Duration = Duration::from_millis(3);

#[derive(Debug, Clone, Copy)]
pub(super) enum Probe {
    GetAttr,
    Open,
    Lock,
    Read,
}

pub(super) const PROBES: [Probe; 4] = [Probe::GetAttr, Probe::Open, Probe::Lock, Probe::Read];

impl Probe {
    pub(super) fn columns(self) -> [&'static str; 2] {
        match self {
            Self::GetAttr => ["getattr_ms", "getattr_ratio"],
            Self::Open => ["open_ms", "open_ratio"],
            Self::Lock => ["lock_ms", "lock_ratio"],
            Self::Read => ["read_ms", "read_ratio"],
        }
    }

    fn file_name(self) -> String {
        format!("{self:?}")
    }
}

/// The errors and DELAYs are those of all its requests, timed or not.
#[derive(Default)]
pub(super) struct ProbeResults {
    latencies: [Latencies; PROBES.len()],
    pub(super) errors: u64,
    pub(super) delays: u64,
    pub(super) first_error: Option<String>,
}

impl ProbeResults {
    /// Not a number if no such request could be sent.
    pub(super) fn milliseconds(&self, probe: Probe, percent: f64) -> f64 {
        match &self.latencies[probe as usize] {
            latencies if latencies.count() == 0 => f64::NAN,
            latencies => latencies.percentile_ms(percent),
        }
    }
}

/// Dropping the client ends its thread.
pub(super) struct ProbeClient {
    stop: oneshot::Sender<()>,
    results: oneshot::Receiver<ProbeResults>,
}

impl ProbeClient {
    pub(super) fn make_files(export: &Path) -> Result<()> {
        let make = |probe: Probe| fs::write(export.join(probe.file_name()), CONTENTS);
        Ok(PROBES.into_iter().try_for_each(make)?)
    }

    /// Returns once a new client has connected, or failed to.
    pub(super) async fn start(endpoint: Endpoint, export: PathBuf) -> Result<Self> {
        let (stop, stopped) = oneshot::channel();
        let (connected, has_connected) = oneshot::channel();
        let (report, results) = oneshot::channel();
        let runtime = crate::runtime::single_threaded()?;
        std::thread::Builder::new().spawn(move || {
            let prober = Prober::default();
            runtime.block_on(async {
                tokio::join!(prober.run(endpoint, &export, connected), async {
                    let _ = stopped.await;
                    prober.should_stop.set(true);
                })
            });
            let _ = report.send(prober.results.into_inner());
        })?;
        let _ = has_connected.await;
        Ok(Self { stop, results })
    }

    /// Waits for the requests in flight, each until it times out.
    pub(super) async fn stop(self) -> Result<ProbeResults> {
        drop(self.stop);
        self.results.await.context("the probe client panicked")
    }
}

#[derive(Default)]
struct Prober {
    results: RefCell<ProbeResults>,
    should_stop: Cell<bool>,
    /// A request timed out or the connection ended, so nothing more is sent.
    is_cut_off: Cell<bool>,
}

impl Prober {
    async fn run(&self, endpoint: Endpoint, export: &Path, connected: oneshot::Sender<()>) {
        let entering = async {
            let client = Client::connect(endpoint.address, endpoint.options()).await?;
            let root = client.lookup_path(&export.to_string_lossy()).await?;
            let watched = client.lookup(&root, Probe::GetAttr.file_name()).await?;
            Ok((client, root, watched))
        };
        let Some((client, root, watched)) = self.call(entering).await else {
            return;
        };
        drop(connected);
        let mut reader = client.open_owner("reader");
        let opening = reader.open(&root, Probe::Read.file_name(), Open::read());
        let file = self.call(opening).await;
        tokio::join!(
            self.repeat(async || self.getattr(&client, &watched).await),
            self.repeat(async || self.open(&client, &root).await),
            self.repeat(async || self.lock(&client, &root).await),
            self.repeat(async || self.read(&client, file.as_ref()?).await),
        );
    }

    /// The pauses vary, so that the four kinds do not fall into step.
    async fn repeat(&self, step: impl AsyncFn() -> Option<()>) {
        loop {
            sleep(INTERVAL.mul_f64(0.5 + fastrand::f64())).await;
            step().await;
            if self.should_stop.get() || self.is_cut_off.get() {
                break;
            }
        }
    }

    async fn getattr(&self, client: &Client, file: &FileHandle) -> Option<()> {
        let asking = client.getattr(file, &[attr::CHANGE, attr::SIZE]);
        self.time(Probe::GetAttr, asking).await.map(drop)
    }

    async fn open(&self, client: &Client, root: &FileHandle) -> Option<()> {
        let mut owner = client.open_owner("opener");
        let opening = owner.open(root, Probe::Open.file_name(), Open::read_write());
        let file = self.time(Probe::Open, opening).await?;
        self.call(owner.close(&file)).await
    }

    /// Opens the file anew each time, so that each LOCK needs a pin.
    async fn lock(&self, client: &Client, root: &FileHandle) -> Option<()> {
        let (mut opener, mut owner) = (client.open_owner("locker"), client.lock_owner("locker"));
        let opening = opener.open(root, Probe::Lock.file_name(), Open::read_write());
        let file = self.call(opening).await?;
        let locking = owner.lock(&mut opener, &file, LockType::Write, 0, 1);
        if self.time(Probe::Lock, locking).await.is_some() {
            self.call(owner.unlock(&file, 0, 1)).await;
            self.call(owner.release()).await;
        }
        self.call(opener.close(&file)).await
    }

    async fn read(&self, client: &Client, file: &OpenFile) -> Option<()> {
        let reading = async {
            let read = client.read(&file.handle, file.stateid, 0, CONTENTS.len() as u32);
            let is_right = read.await?.data == CONTENTS[..];
            let wrong = || Error::BadReply("READ gave other data".into());
            is_right.then_some(()).ok_or_else(wrong)
        };
        self.time(Probe::Read, reading).await
    }

    async fn time<T>(
        &self,
        probe: Probe,
        request: impl Future<Output = Result<T, Error>>,
    ) -> Option<T> {
        let sent = Instant::now();
        let outcome = self.call(request).await;
        let latencies = &mut self.results.borrow_mut().latencies[probe as usize];
        latencies.record_with_missed(sent.elapsed(), INTERVAL);
        outcome
    }

    async fn call<T>(&self, request: impl Future<Output = Result<T, Error>>) -> Option<T> {
        if self.is_cut_off.get() {
            return None;
        }
        let (status, text) = match timeout(TIMEOUT, request).await {
            Ok(Ok(value)) => return Some(value),
            Ok(Err(error)) => (error.status(), error.to_string()),
            Err(_) => (None, format!("no answer in {TIMEOUT:?}")),
        };
        let mut results = self.results.borrow_mut();
        match status {
            Some(Status::DELAY) => results.delays += 1,
            _ => results.errors += 1,
        }
        results.first_error.get_or_insert(text);
        if status.is_none() {
            self.is_cut_off.set(true);
        }
        None
    }
}
