//! The planned stop. Clients wait from the drain on, so all that can be done earlier is.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use nfs4_export::{BlockingPool, Flush, MayWait};

use super::{Running, Server};

/// Together these four stay within the 90 seconds that systemd allows for a stop.
const EARLY_FLUSH_TIMEOUT: Duration = Duration::from_secs(10);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(50);
const RECORDS_TIMEOUT: Duration = Duration::from_secs(10);

type Flushed = Result<(), nfs4_export::Error>;

/// Clients keep their uncommitted writes, and send them again to the next server.
#[derive(Debug, thiserror::Error)]
pub enum StopError {
    #[error("cannot flush what clients wrote: {0}")]
    Flush(nfs4_export::Error),
    #[error("gave up on flushing what clients wrote after {FLUSH_TIMEOUT:?}")]
    FlushHangs,
}

impl Server {
    /// Flushes what clients wrote, calls `before_pause`, stops accepting, answers the requests in
    /// flight, flushes the rest, and writes the records. It returns in bounded time, even if a disk
    /// hangs.
    ///
    /// It frees nothing, since that takes seconds for a million opens. So the process must then exit,
    /// or execute a program.
    pub fn shut_down(mut self, before_pause: impl FnOnce()) -> Result<(), StopError> {
        let mut running = self.running.take().expect("only a stop takes it");
        let parts = &*Box::leak(Box::new(running.parts.clone()));
        let exports = &parts.service.backend().exports;
        // The system may refuse a new thread by now, but spare ones are left for any pool.
        let stopper = BlockingPool::for_closures(exports.threads(), Some(c"stop"), 2);

        let (report, reports) = mpsc::channel();
        let flush = move || _ = report.send(wait_for(exports.flush_all()));
        stopper.submit(Box::new(flush));
        let early = reports.recv_timeout(EARLY_FLUSH_TIMEOUT);
        before_pause();
        running.drain();

        let last = running.finish_on(&stopper);
        parts.service.audit().inspect(|it| it.finish());
        let flushed = last.recv_timeout(FLUSH_TIMEOUT);
        let flushed = flushed.map_err(|_| StopError::FlushHangs)?;
        if matches!(
            last.recv_timeout(RECORDS_TIMEOUT),
            Err(RecvTimeoutError::Timeout)
        ) {
            tracing::warn!("gave up on writing the state directory after {RECORDS_TIMEOUT:?}");
        }
        let early = early.or_else(|_| reports.try_recv()).unwrap_or(Ok(()));
        early.and(flushed).map_err(StopError::Flush)
    }
}

impl Running {
    fn drain(&mut self) {
        let deadline = Instant::now() + DRAIN_TIMEOUT;
        // The acceptor must have ended, or it could add a connection that is not drained.
        if let Some(acceptor) = self.acceptor.take() {
            let (ending, ended) = mpsc::channel::<()>();
            acceptor.abort();
            (self.threads.runtime()).spawn(async move { drop((acceptor.await, ending)) });
            let _ = ended.recv_timeout(DRAIN_TIMEOUT);
        }
        self.parts.service.backend().workers().note_stopping();
        self.parts.rpc.drain(deadline);
        match self.parts.rpc.connection_count() {
            0 => {}
            count => tracing::warn!("gave up on the requests of {count} connections"),
        }
    }

    /// The channel gives the outcome of the flush, and closes when all is written.
    fn finish_on(self, stopper: &std::sync::Arc<BlockingPool>) -> Receiver<Flushed> {
        let (report, reports) = mpsc::channel();
        stopper.submit(Box::new(move || {
            // First, so that the broken leases below lead to no recall.
            drop(self.threads);
            let exports = &self.parts.service.backend().exports;
            exports.stop_holding_opens();
            let flushes = exports.flush_all();
            self.parts.effects.finish();
            let _ = report.send(wait_for(flushes));
            #[expect(clippy::disallowed_methods, reason = "no request is being served")]
            exports.finish(MayWait::here());
            let _ = self.record_writer.join();
        }));
        reports
    }
}

/// Waits for all, even after a failure.
fn wait_for(flushes: Vec<Flush>) -> Flushed {
    let outcomes = flushes.into_iter().map(Flush::wait);
    outcomes.fold(Ok(()), Result::and)
}
