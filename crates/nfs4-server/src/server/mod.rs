//! Starting and stopping. `parts.rs` makes the parts, and this file their threads.

mod parts;

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nfs4_export::{BlockingPool, Importance, SetupError};
use tokio::runtime::{Handle, Runtime};

use crate::admin::Admin;
use crate::config::Config;
use crate::rpc::accept_connections;
use crate::rpc::security::SecurityError;
use crate::runtime::thread_limit;
use crate::store::StoreError;
use parts::Parts;

const TICK: Duration = Duration::from_secs(1);

/// Together these three stay within the 90 seconds that systemd allows for a stop.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(60);
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(10);
const DRAIN_POLL: Duration = Duration::from_millis(10);

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Export(#[from] SetupError),
    #[error(transparent)]
    Security(#[from] SecurityError),
    #[error("cannot start: {0}")]
    System(io::Error),
}

impl From<io::Error> for StartError {
    fn from(error: io::Error) -> Self {
        Self::System(error)
    }
}

/// Clients keep their uncommitted writes, and send them again to the next server.
#[derive(Debug, thiserror::Error)]
pub enum StopError {
    #[error("cannot flush what clients wrote: {0}")]
    Flush(nfs4_export::Error),
    #[error("gave up on flushing what clients wrote after {FLUSH_TIMEOUT:?}")]
    FlushHangs,
}

/// A running server, with threads of its own. Dropping it stops it.
pub struct Server {
    address: SocketAddr,
    running: Option<Running>,
}

struct Running {
    runtime: Runtime,
    acceptor: tokio::task::JoinHandle<()>,
    stop_ticking: mpsc::Sender<()>,
    ticker: JoinHandle<()>,
    parts: Parts,
    record_writer: JoinHandle<()>,
}

impl Server {
    pub fn start(listener: TcpListener, config: Config) -> Result<Self, StartError> {
        let address = listener.local_addr()?;

        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(thread_limit::network_threads())
            .thread_name("network")
            .on_thread_start(nfs4_export::never_wait_on_this_thread)
            .enable_all()
            .build()?;
        let background = config.background.clone();
        let (report_break, lease_breaks) = tokio::sync::mpsc::unbounded_channel();
        let started = Parts::new(config, runtime.handle().clone(), report_break);
        let (parts, record_writer) = match started {
            Ok(started) => started,
            Err(error) => {
                runtime.shutdown_background();
                return Err(error);
            }
        };
        runtime.spawn(Arc::clone(&parts.effects).run(lease_breaks));
        listener.set_nonblocking(true)?;
        let listener = {
            let _context = runtime.enter();
            parts.effects.watch_directories()?;
            tokio::net::TcpListener::from_std(listener)?
        };
        let Parts { rpc, service, .. } = parts.clone();
        let accepting = accept_connections(listener, rpc, service, background.clone());
        let acceptor = runtime.spawn(accepting);

        let (stop_ticking, stopped) = mpsc::channel();
        let ticking = parts.clone();
        let ticker = thread::Builder::new().name("tick".into()).spawn(move || {
            nfs4_export::never_wait_on_this_thread();
            let task = background.add("tick", Importance::Essential);
            while stopped.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                task.restartable_step(|| {
                    ticking.service.tick();
                    ticking.rpc.tick();
                });
            }
        })?;
        let running = Some(Running {
            runtime,
            acceptor,
            stop_ticking,
            ticker,
            parts,
            record_writer,
        });
        Ok(Self { address, running })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn admin(&self) -> Admin {
        let Parts { rpc, service, .. } = self.running().parts.clone();
        Admin::new(rpc, service, self.address)
    }

    /// Closes all connections. Clients send their unanswered requests again.
    pub fn stop(self) {}

    /// Stops accepting, answers the requests in flight, flushes what clients wrote, and stops.
    /// It returns in bounded time, even if a disk hangs.
    pub fn shut_down(self) -> Result<(), StopError> {
        self.drain();
        let exports = &self.running().parts.service.backend().exports;
        exports.stop_holding_opens();
        let flushes = exports.flush_all();
        let stopper = BlockingPool::for_closures(exports.threads(), Some(c"stop"), 1);
        let (report, reports) = mpsc::channel();
        let finish = move || {
            let failures = flushes.into_iter().filter_map(|flush| flush.wait().err());
            let _ = report.send(failures.last());
            drop(self);
        };
        // The system may refuse a new thread by now, but spare ones are left for any pool.
        stopper.submit(Box::new(finish));
        let failure = reports.recv_timeout(FLUSH_TIMEOUT);
        let failure = failure.map_err(|_| StopError::FlushHangs)?;
        // The channel closes once the server has been dropped.
        let _ = reports.recv_timeout(CLEANUP_TIMEOUT);
        failure.map_or(Ok(()), |error| Err(StopError::Flush(error)))
    }

    fn drain(&self) {
        let running = self.running();
        let deadline = Instant::now() + DRAIN_TIMEOUT;
        let rpc = &running.parts.rpc;
        running.acceptor.abort();
        while !running.acceptor.is_finished() || rpc.connection_count() != 0 {
            if Instant::now() >= deadline {
                let count = rpc.connection_count();
                return tracing::warn!("gave up on the requests of {count} connections");
            }
            rpc.drain();
            thread::sleep(DRAIN_POLL);
        }
    }

    fn running(&self) -> &Running {
        self.running.as_ref().expect("only `drop` takes it")
    }
}

/// The records are written and their thread has ended before `parts` releases the state directory.
impl Drop for Server {
    fn drop(&mut self) {
        if let Some(running) = self.running.take() {
            match Handle::try_current() {
                // tokio refuses to drop a runtime inside another.
                Ok(_) => drop(thread::spawn(move || drop(running.runtime)).join()),
                Err(_) => drop(running.runtime),
            }
            drop(running.stop_ticking);
            let _ = running.ticker.join();
            running.parts.effects.finish();
            let _ = running.record_writer.join();
        }
    }
}
