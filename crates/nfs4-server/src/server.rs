//! Starting and stopping.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::exporting;
use nfs4_export::SetupError;
use nfs4_export::table::ExportSpec;
use tokio::runtime::Runtime;

use crate::service::Service;
use crate::transport::accept_connections;
use crate::{Config, StoreError, duties};

const TICK: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Export(#[from] SetupError),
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
    address: SocketAddr,
    running: Option<Running>,
}

struct Running {
    runtime: Runtime,
    stop_ticking: mpsc::Sender<()>,
    ticker: JoinHandle<()>,
    service: Arc<Service>,
    record_writer: JoinHandle<()>,
}

impl Server {
    pub fn start(listener: TcpListener, config: Config) -> Result<Self, StartError> {
        let address = listener.local_addr()?;

        let runtime = tokio::runtime::Builder::new_multi_thread()
            .thread_name("network")
            .enable_all()
            .build()?;
        let (disturbances, disturbed) = tokio::sync::mpsc::unbounded_channel();
        let (service, record_writer) =
            match Service::new(config, runtime.handle().clone(), disturbances) {
                Ok((service, writer)) => (Arc::new(service), writer),
                Err(error) => {
                    runtime.shutdown_background();
                    return Err(error);
                }
            };
        runtime.spawn(duties::run(Arc::clone(&service), disturbed));
        listener.set_nonblocking(true)?;
        let listener = {
            let _context = runtime.enter();
            tokio::net::TcpListener::from_std(listener)?
        };
        runtime.spawn(accept_connections(listener, Arc::clone(&service)));

        let (stop_ticking, stopped) = mpsc::channel();
        let ticking = Arc::clone(&service);
        let ticker = thread::Builder::new().name("tick".into()).spawn(move || {
            while stopped.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                ticking.tick();
            }
        })?;
        let running = Running {
            runtime,
            stop_ticking,
            ticker,
            service,
            record_writer,
        };
        Ok(Self {
            address,
            running: Some(running),
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves `exports` from now on, with every connection and all state intact. Gives the ones
    /// that cannot be served. It may wait for each exported disk.
    pub fn reload(&self, exports: &[ExportSpec]) -> Vec<SetupError> {
        self.running.as_ref().map_or_else(Vec::new, |running| {
            exporting::reload(&running.service, exports)
        })
    }

    /// Closes all connections. Clients send their unanswered requests again.
    pub fn stop(self) {}
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some(running) = self.running.take() {
            // A thread of its own, because tokio refuses to wait inside another runtime.
            let _ = thread::spawn(move || drop(running.runtime)).join();
            drop(running.stop_ticking);
            let _ = running.ticker.join();
            duties::finish(&running.service);
            let _ = running.record_writer.join();
        }
    }
}
