//! The client that works through a restart, and times its longest pause.

use std::convert::Infallible;
use std::fs::File;
use std::io::ErrorKind::ConnectionRefused;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use nfs4_client::{Client, ClientOptions, Error, Open};
use nfs4_wire::{FileHandle, Stability, Status};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::sleep;

use crate::poll::poll;
use crate::retry::RETRY_LIMIT;
use crate::runtime::single_threaded;
use crate::scale::Endpoint;

const KEPT_OPEN: &str = "kept-open";
const REOPENED: &str = "reopened";
/// The time between two steps, and between two attempts.
const INTERVAL: Duration = Duration::from_millis(1);
/// How many steps come before and after the restart, so that a late pause counts too.
const STEPS_AROUND: u64 = 100;

#[derive(Default, Clone, Copy)]
pub(super) struct Observations {
    steps: u64,
    last_step: Option<Instant>,
    reclaims: u64,
    /// From the end of one step to the end of the next.
    pub(super) longest_pause: Duration,
    pub(super) refused_connections: u64,
}

/// Runs on a thread of its own, so that nothing else in this program adds to its pauses.
pub(super) struct ActiveClient {
    seen: Arc<Mutex<Observations>>,
    /// Dropping this ends the thread.
    stop: oneshot::Sender<Infallible>,
    thread: JoinHandle<Result<()>>,
}

impl ActiveClient {
    pub(super) fn make_files(export: &Path) -> Result<()> {
        for name in [KEPT_OPEN, REOPENED] {
            File::create(export.join(name))?;
        }
        Ok(())
    }

    /// Returns once it is at work.
    pub(super) async fn start(
        endpoint: Endpoint,
        options: ClientOptions,
        directory: FileHandle,
    ) -> Result<Self> {
        let seen = Arc::<Mutex<Observations>>::default();
        let mut work = Work {
            server: endpoint.address,
            options: options.reclaiming(),
            directory,
            kept_open: None,
            seen: Arc::clone(&seen),
        };
        let (stop, stopped) = oneshot::channel();
        let thread = thread::spawn(move || {
            single_threaded()?.block_on(async {
                tokio::select! {
                    error = work.run() => Err(error.into()),
                    _ = stopped => Ok(()),
                }
            })
        });
        let client = Self { seen, stop, thread };
        let client = client.until(|seen| seen.steps >= STEPS_AROUND).await?;
        client.seen.lock().longest_pause = Duration::ZERO;
        Ok(client)
    }

    /// Waits until it has reclaimed its open and worked on.
    pub(super) async fn finish(self) -> Result<Observations> {
        let client = self.until(|seen| seen.reclaims > 0).await?;
        let enough = client.seen.lock().steps + STEPS_AROUND;
        let client = client.until(|seen| seen.steps >= enough).await?;
        let seen = *client.seen.lock();
        client.join().map(|()| seen)
    }

    async fn until(self, is_reached: impl Fn(&Observations) -> bool) -> Result<Self> {
        let has_ended = || self.thread.is_finished();
        let check = || Ok((has_ended() || is_reached(&self.seen.lock())).then_some(()));
        let waited = poll(RETRY_LIMIT, check).await;
        waited.context("the active client is stuck")?;
        if has_ended() {
            self.join()?;
            bail!("the active client has ended");
        }
        Ok(self)
    }

    fn join(self) -> Result<()> {
        drop(self.stop);
        let outcome = self.thread.join().expect("the client does not panic");
        outcome.context("the active client failed")
    }
}

struct Work {
    server: SocketAddr,
    options: ClientOptions,
    directory: FileHandle,
    kept_open: Option<FileHandle>,
    seen: Arc<Mutex<Observations>>,
}

impl Work {
    /// Returns the first error that a restart does not explain.
    async fn run(&mut self) -> Error {
        loop {
            let Err(error) = self.connect_and_work().await;
            match error {
                Error::Connect { cause, .. } => {
                    let is_refusal = cause.kind() == ConnectionRefused;
                    self.seen.lock().refused_connections += u64::from(is_refusal);
                }
                Error::Disconnected(_) => {}
                error if is_temporary(&error) => {}
                error => return error,
            }
            sleep(INTERVAL).await;
        }
    }

    async fn connect_and_work(&mut self) -> Result<Infallible, Error> {
        let client = Client::connect(self.server, self.options.clone()).await?;
        let (mut owner, how) = (client.open_owner("active"), Open::write);
        let kept = if let Some(handle) = &self.kept_open {
            let kept = persist(async || owner.reclaim(handle, how()).await).await?;
            client.reclaim_complete().await?;
            self.seen.lock().reclaims += 1;
            kept
        } else {
            client.reclaim_complete().await?;
            persist(async || owner.open(&self.directory, KEPT_OPEN, how()).await).await?
        };
        self.kept_open = Some(kept.handle.clone());
        loop {
            let write = || client.write(&kept.handle, kept.stateid, 0, "data", Stability::Unstable);
            persist(async || write().await).await?;
            let file = persist(async || owner.open(&self.directory, REOPENED, how()).await).await?;
            persist(async || owner.close(&file).await).await?;
            self.count_step();
            sleep(INTERVAL).await;
        }
    }

    fn count_step(&self) {
        let (mut seen, now) = (self.seen.lock(), Instant::now());
        if let Some(last) = seen.last_step.replace(now) {
            seen.longest_pause = seen.longest_pause.max(now - last);
        }
        seen.steps += 1;
    }
}

fn is_temporary(error: &Error) -> bool {
    matches!(error.status(), Some(Status::DELAY | Status::GRACE))
}

/// Unlike `retry!`, this does not back off, which would add to the pause.
async fn persist<T>(mut call: impl AsyncFnMut() -> Result<T, Error>) -> Result<T, Error> {
    loop {
        match call().await {
            Err(error) if is_temporary(&error) => sleep(INTERVAL).await,
            outcome => return outcome,
        }
    }
}
