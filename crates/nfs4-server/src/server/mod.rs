//! Starting and stopping. `parts.rs` makes the parts, and this file their threads. `stop.rs` has the
//! planned stop, and `check.rs` tries a start beside a running server.

mod check;
mod check_exports;
mod parts;
mod stop;

pub use check_exports::{Finding, Findings};

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use nfs4_export::{BackgroundTasks, Importance, SetupError};
use tokio::runtime::{Handle, Runtime};

use crate::admin::Admin;
use crate::audit::AuditError;
use crate::config::Config;
use crate::rpc::accept_connections;
use crate::rpc::security::SecurityError;
use crate::runtime::thread_limit;
use crate::store::StoreError;
use parts::Parts;
pub use stop::StopError;

const TICK: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Export(#[from] SetupError),
    #[error(transparent)]
    Security(#[from] SecurityError),
    #[error(transparent)]
    Audit(#[from] AuditError),
    #[error("cannot start: {0}")]
    System(io::Error),
}

impl From<io::Error> for StartError {
    fn from(error: io::Error) -> Self {
        Self::System(error)
    }
}

/// A running server, with threads of its own. Dropping it stops it.
pub struct Server {
    addresses: Vec<SocketAddr>,
    running: Option<Running>,
}

struct Running {
    threads: Threads,
    acceptor: Option<tokio::task::JoinHandle<()>>,
    parts: Parts,
    record_writer: JoinHandle<()>,
}

/// The threads that start work. Dropping it ends them.
struct Threads {
    runtime: Option<Runtime>,
    /// The ticker is sent the parts, and ends when the channel closes.
    ticker: Option<(mpsc::Sender<Parts>, JoinHandle<()>)>,
}

impl Server {
    pub fn start(listener: TcpListener, config: Config) -> Result<Self, StartError> {
        Self::start_on(vec![listener], config)
    }

    /// What can fail comes before `Parts::new`, which uses up the record of a planned stop.
    pub fn start_on(listeners: Vec<TcpListener>, config: Config) -> Result<Self, StartError> {
        assert!(!listeners.is_empty(), "a server needs a listener");
        let addresses = listeners.iter().map(TcpListener::local_addr);
        let addresses = addresses.collect::<io::Result<_>>()?;
        let background = config.background.clone();
        let threads = Threads::start(background.clone())?;
        let runtime = threads.runtime().clone();
        let listeners = listeners.into_iter().map(|listener| {
            let _context = runtime.enter();
            listener.set_nonblocking(true)?;
            tokio::net::TcpListener::from_std(listener)
        });
        let listeners = listeners.collect::<io::Result<_>>()?;

        let (report_break, lease_breaks) = tokio::sync::mpsc::unbounded_channel();
        let (parts, record_writer) = Parts::new(config, runtime.clone(), report_break)?;
        threads.tick(parts.clone());
        // From here a failure stops the server, which writes that record again.
        let mut server = Self {
            addresses,
            running: Some(Running {
                threads,
                acceptor: None,
                parts: parts.clone(),
                record_writer,
            }),
        };
        runtime.spawn(Arc::clone(&parts.effects).run(lease_breaks));
        {
            let _context = runtime.enter();
            parts.effects.watch_directories()?;
        }
        let accepting = accept_connections(listeners, parts.rpc, parts.service, background);
        if let Some(running) = &mut server.running {
            running.acceptor = Some(runtime.spawn(accepting));
        }
        Ok(server)
    }

    /// That of the first listener.
    pub fn address(&self) -> SocketAddr {
        self.addresses[0]
    }

    pub fn admin(&self) -> Admin {
        let running = self.running.as_ref().expect("only a stop takes it");
        let Parts { rpc, service, .. } = running.parts.clone();
        Admin::new(rpc, service, self.addresses.clone())
    }

    /// Closes all connections. Clients send their unanswered requests again.
    pub fn stop(self) {}
}

/// The records are written and their thread has ended before `parts` releases the state directory.
impl Drop for Server {
    fn drop(&mut self) {
        if let Some(running) = self.running.take() {
            drop(running.threads);
            running.parts.effects.finish();
            let _ = running.record_writer.join();
        }
    }
}

impl Threads {
    fn start(background: BackgroundTasks) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(thread_limit::network_threads())
            .thread_name("network")
            .on_thread_start(nfs4_export::never_wait_on_this_thread)
            .enable_all()
            .build()?;
        let mut threads = Self {
            runtime: Some(runtime),
            ticker: None,
        };
        let (sender, receiver) = mpsc::channel::<Parts>();
        let ticker = thread::Builder::new().name("tick".into()).spawn(move || {
            let Ok(parts) = receiver.recv() else { return };
            nfs4_export::never_wait_on_this_thread();
            let task = background.add("tick", Importance::Essential);
            while matches!(receiver.recv_timeout(TICK), Err(RecvTimeoutError::Timeout)) {
                task.restartable_step(|| {
                    parts.service.tick();
                    parts.rpc.tick();
                });
            }
        })?;
        threads.ticker = Some((sender, ticker));
        Ok(threads)
    }

    fn runtime(&self) -> &Handle {
        self.runtime
            .as_ref()
            .expect("only `drop` takes it")
            .handle()
    }

    fn tick(&self, parts: Parts) {
        if let Some((sender, _)) = &self.ticker {
            let _ = sender.send(parts);
        }
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        let runtime = self.runtime.take();
        match Handle::try_current() {
            // tokio refuses to drop a runtime inside another.
            Ok(_) => drop(thread::spawn(move || drop(runtime)).join()),
            Err(_) => drop(runtime),
        }
        if let Some((sender, ticker)) = self.ticker.take() {
            drop(sender);
            let _ = ticker.join();
        }
    }
}
