//! One TCP connection, whose requests run concurrently.

use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use event_listener::Event;
use futures_lite::FutureExt;
use nfs4_wire::record::RecordTooLarge;
use rustix::net::{Shutdown, sockopt};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::inbox::Inbox;
use super::latch::Latch;
use super::load::Load;
use super::outbox::Outbox;
use super::timeouts::{self, Progress, Snapshot, Timeout};
use super::tls::Tls;
use super::{PendingCalls, Reply, dispatch};
use crate::nfs4::service::Service;
use crate::runtime::clock;
use crate::runtime::log_limit::limited;
use crate::runtime::workers::{DeferredWork, Pool, TaskOwner, WorkerQuotas, Workers};

/// How long a connection may be silent before the kernel checks that its peer still exists.
const KEEPALIVE_AFTER: Duration = Duration::from_secs(120);

/// A connection that is not being read does not otherwise notice that its peer has left.
const HANGUP_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// A connection that is full for this long is taken to be stuck on a file system that hangs.
const MAX_BLOCKED_TIME: Duration = Duration::from_secs(10);

/// Replies that are ready at once go out together, but not later than this many bytes.
const GATHERED_BYTES: usize = 256 << 10;
const GATHERED_ON_WORKERS: usize = 16 << 10;

/// After reading this much, a connection lets the runtime look at the others.
const LONG_READ: usize = 32 << 10;
/// And after starting this many operations, which take a millisecond or two. Each turn may move the
/// connection to another core, so shorter ones cost a busy client a third of its speed.
const OPERATIONS_PER_YIELD: u32 = 1024;

pub(crate) struct Connection {
    pub(crate) id: u64,
    pub(crate) peer: SocketAddr,
    pub(crate) service: Arc<Service>,
    pub(crate) calls: Arc<PendingCalls>,
    pub(crate) hangup: Latch,
    /// Held while a request waits for the name service.
    pub(crate) name_lookup_lock: tokio::sync::Mutex<()>,
    pub(super) outbox: Outbox,
    pub(super) tls: OnceLock<Tls>,
    pub(crate) load: Load,
    quotas: WorkerQuotas,
    inbound: Progress,
    /// When bytes last arrived, in milliseconds.
    last_read: AtomicU64,
    /// Since the reader last let the runtime look at the others. Only the reader writes it.
    operations_started: AtomicU32,
    /// Whether the reader waits for the rest of a record.
    is_mid_record: AtomicBool,
    /// Requests wait for this while too many replies are unsent.
    replies_left: Event,
    requests_paused: AtomicBool,
    /// Unlike `hangup`, it is not raised while replies can still be sent.
    closed: Latch,
    /// The reader waits for `progress`.
    reader_paused: AtomicBool,
    is_draining: AtomicBool,
    progress: Notify,
    broken: Notify,
}

/// Why a connection cannot go on.
#[derive(Debug, thiserror::Error)]
pub(super) enum CloseReason {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    TooLarge(#[from] RecordTooLarge),
    #[error("it sent something that is not RPC")]
    NotRpc,
    #[error(transparent)]
    TimedOut(Timeout),
    #[error("TLS failed: {0}")]
    Tls(#[from] rustls::Error),
    #[error("it sent other calls along with its TLS probe")]
    AroundProbe,
    #[error("a call fell behind its Kerberos context's window, or could not be answered")]
    Gss,
}

impl Connection {
    /// The connection, and the future that serves it until it closes. `peer` is canonical.
    pub(crate) fn accepted(
        id: u64,
        socket: TcpStream,
        peer: SocketAddr,
        service: Arc<Service>,
    ) -> (Arc<Self>, impl Future<Output = ()>) {
        let (receiver, socket) = socket.into_split();
        let socket = Arc::new(socket);
        let connection = Arc::new(Self {
            id,
            peer,
            load: Load::new(&service.limits, &service.accounts, peer.ip()),
            quotas: WorkerQuotas::new(Some(peer.ip())),
            service,
            calls: Arc::default(),
            hangup: Latch::default(),
            name_lookup_lock: tokio::sync::Mutex::default(),
            outbox: Outbox::new(Arc::clone(&socket)),
            tls: OnceLock::new(),
            inbound: Progress::default(),
            last_read: AtomicU64::new(clock::now().as_millis()),
            operations_started: AtomicU32::new(0),
            is_mid_record: AtomicBool::new(false),
            replies_left: Event::new(),
            requests_paused: AtomicBool::new(false),
            closed: Latch::default(),
            reader_paused: AtomicBool::new(false),
            is_draining: AtomicBool::new(false),
            progress: Notify::new(),
            broken: Notify::new(),
        });
        connection.service.connections.insert(&connection);
        let open = Open {
            connection: Arc::clone(&connection),
            socket,
        };
        (connection, open.serve(receiver))
    }

    /// Orders connections from the idlest to the busiest.
    pub(super) fn activity(&self) -> (bool, u64) {
        (self.load.requests() != 0, self.last_read.load(Relaxed))
    }

    /// Its client will send its unanswered requests again.
    pub(super) fn close(&self) {
        self.broken.notify_one();
    }

    async fn watch_for_timeout(&self) -> Timeout {
        let sample = || Snapshot {
            awaits_rest_of_record: self.is_mid_record.load(Relaxed),
            has_unsent_replies: self.outbox.unsent_bytes() != 0,
            has_requests: self.load.requests() != 0,
            has_succeeded: self.load.has_succeeded(),
        };
        let (period, lease) = (
            self.service.limits.stall(),
            self.service.state.config().lease,
        );
        timeouts::watch(
            period,
            lease,
            (&self.inbound, &self.outbox.progress),
            sample,
        )
        .await
    }

    /// From here on it is as if the peer had stopped sending.
    pub(super) fn stop_reading(&self) {
        self.is_draining.store(true, SeqCst);
        // This wakes the reader, but the kernel goes on delivering what arrives.
        self.outbox.shut_down_reading();
    }

    async fn receive(self: &Arc<Self>, mut receiver: OwnedReadHalf) -> Result<(), CloseReason> {
        let socket = receiver.as_ref();
        socket.set_nodelay(true)?;
        sockopt::set_socket_keepalive(socket, true).map_err(io::Error::from)?;
        sockopt::set_tcp_keepidle(socket, KEEPALIVE_AFTER).map_err(io::Error::from)?;
        let mut inbox = Inbox::new(self.service.limits.record_bytes());
        while !self.is_draining.load(SeqCst)
            && let received @ 1.. = self.next_bytes(&mut inbox, &mut receiver).await?
        {
            self.inbound.moved(received);
            self.last_read.store(clock::now().as_millis(), Relaxed);
            self.is_mid_record.store(false, Relaxed);
            while self.start_requests(&mut inbox)? {
                self.pause_until(receiver.as_ref(), || self.has_room())
                    .await;
                self.yield_to_others().await;
            }
            self.is_mid_record.store(inbox.is_mid_record(), Relaxed);
            if received >= LONG_READ {
                self.yield_to_others().await;
            }
        }
        // A peer that has only stopped sending still gets its replies, but can answer no call.
        self.calls.close();
        self.hangup.raise();
        let in_flight = || self.load.requests() + self.outbox.unsent_bytes();
        self.pause_until(receiver.as_ref(), || in_flight() == 0)
            .await;
        if let Some(tls) = self.tls.get() {
            self.with_queue(|queue| tls.close(queue))?;
        }
        Ok(())
    }

    /// Waiting for the peer ends a turn too, so a connection that is not busy never has to yield.
    async fn next_bytes(
        &self,
        inbox: &mut Inbox,
        socket: &mut OwnedReadHalf,
    ) -> Result<usize, CloseReason> {
        let mut filling = pin!(self.fill(inbox, socket));
        poll_fn(|context| {
            let filled = filling.as_mut().poll(context);
            if filled.is_pending() {
                self.operations_started.store(0, Relaxed);
            }
            filled
        })
        .await
    }

    async fn yield_to_others(&self) {
        self.operations_started.store(0, Relaxed);
        self.load.account.yield_to_others().await;
    }

    pub(super) fn count_operations(&self, count: u32) {
        let started = self.operations_started.load(Relaxed);
        (self.operations_started).store(started.saturating_add(count), Relaxed);
    }

    /// Starts requests that have arrived whole. Returns true if it may have left some.
    fn start_requests(self: &Arc<Self>, inbox: &mut Inbox) -> Result<bool, CloseReason> {
        let gathers = self.outbox.try_become_writer();
        let mut start = || {
            while self.has_room() {
                let Some(record) = inbox.next_record()? else {
                    return Ok(false);
                };
                self.inbound.caught_up();
                let was_plain = self.tls.get().is_none();
                dispatch::receive(self, record)?;
                // Nothing that came in the clear may count as protected.
                if was_plain && self.tls.get().is_some() && inbox.is_mid_record() {
                    return Err(CloseReason::AroundProbe);
                }
                self.count_operations(1);
                if self.outbox.unsent_bytes() >= GATHERED_BYTES
                    || self.operations_started.load(Relaxed) >= OPERATIONS_PER_YIELD
                {
                    break;
                }
            }
            Ok(true)
        };
        let outcome = start();
        if gathers {
            self.flush()?;
            self.load.update_total(self.outbox.unsent_bytes());
        }
        outcome
    }

    fn has_room(&self) -> bool {
        self.load.has_room(self.outbox.unsent_bytes())
    }

    pub(crate) fn has_too_many_replies(&self) -> bool {
        !self.load.has_room_for_replies(self.outbox.unsent_bytes())
    }

    /// A small request can have a large reply, so the requests that have been read wait too.
    pub(crate) async fn wait_for_replies_to_leave(&self) {
        self.load.log_any_shortage();
        let room = async {
            loop {
                let left = self.replies_left.listen();
                self.requests_paused.store(true, SeqCst);
                if !self.has_too_many_replies() {
                    return;
                }
                left.await;
            }
        };
        room.or(self.closed.wait()).await;
    }

    async fn pause_until(&self, socket: &TcpStream, condition: impl Fn() -> bool) {
        if condition() {
            return;
        }
        self.load.log_any_shortage();
        self.reader_paused.store(true, SeqCst);
        let longest_wait = MAX_BLOCKED_TIME.min(self.service.state.config().lease / 4);
        let since = Instant::now();
        while !condition() {
            if timeout(HANGUP_CHECK_INTERVAL, self.progress.notified())
                .await
                .is_err()
            {
                self.hangup.check(socket);
                if !self.has_room() {
                    limited!(
                        info,
                        "not reading from {}: see the limits `requests`, `connection-buffer-mib` and `buffer-mib`",
                        self.peer
                    );
                }
                if since.elapsed() >= longest_wait {
                    self.load.note_blocked();
                }
            }
        }
        self.reader_paused.store(false, SeqCst);
    }

    fn note_progress(&self) {
        self.load.update_total(self.outbox.unsent_bytes());
        if self.reader_paused.load(SeqCst) {
            self.progress.notify_one();
        }
    }

    async fn send_what_did_not_fit(&self, socket: &TcpStream) -> io::Result<Infallible> {
        loop {
            self.outbox.drain_when_full(socket).await?;
            self.note_replies_left();
            self.note_progress();
        }
    }

    fn note_replies_left(&self) {
        if self.requests_paused.load(SeqCst) && self.requests_paused.swap(false, SeqCst) {
            self.replies_left.notify(usize::MAX);
        }
    }

    fn flush(&self) -> io::Result<()> {
        let flushed = self.outbox.flush();
        self.note_replies_left();
        flushed
    }

    /// Sends a record from any thread, without waiting.
    pub(crate) fn send(&self, record: impl Into<Reply>) {
        if self.closed.is_raised() {
            return;
        }
        let record = record.into();
        match self.tls.get() {
            // Nothing is spliced under TLS.
            Some(tls) => {
                if self
                    .with_queue(|queue| tls.encrypt(&record.head, queue))
                    .is_err()
                {
                    self.broken.notify_one();
                }
            }
            None => {
                if self.outbox.push(record.into_segments()) {
                    self.flush_or_break();
                }
            }
        }
        self.note_progress();
    }

    pub(super) fn flush_or_break(&self) {
        if self.flush().is_err() {
            self.broken.notify_one();
        }
    }

    pub(super) fn request_started(&self, bytes: usize) {
        self.load.start(bytes);
    }

    /// Without a reply the connection closes: a client would otherwise wait forever.
    pub(super) fn request_ended(
        self: &Arc<Self>,
        (bytes, charged): (usize, Option<usize>),
        reply: Option<Reply>,
        busy_pool: Option<&Pool>,
    ) {
        match (reply, busy_pool) {
            (Some(reply), Some(pool)) if self.can_gather(&reply) => {
                if self.outbox.leave(reply.into_segments()) {
                    pool.defer(Arc::<Self>::clone(self));
                }
            }
            (Some(reply), _) => self.send(reply),
            (None, _) => self.broken.notify_one(),
        }
        self.load.end(bytes, charged);
        self.note_progress();
    }

    fn can_gather(&self, reply: &Reply) -> bool {
        self.outbox.unsent_bytes() + reply.len() < GATHERED_ON_WORKERS
            && self.tls.get().is_none()
            && !self.closed.is_raised()
    }
}

/// A connection for as long as it is served. That also ends with a panic, and when the server stops.
struct Open {
    connection: Arc<Connection>,
    socket: Arc<OwnedWriteHalf>,
}

impl Open {
    async fn serve(self, receiver: OwnedReadHalf) {
        let (connection, socket) = (&self.connection, (*self.socket).as_ref());
        let outcome = tokio::select! {
            outcome = connection.receive(receiver) => outcome,
            Err(error) = connection.send_what_did_not_fit(socket) => Err(error.into()),
            () = connection.broken.notified() => Ok(()),
            stall = connection.watch_for_timeout() => Err(CloseReason::TimedOut(stall)),
        };
        match outcome {
            Ok(()) | Err(CloseReason::Io(_) | CloseReason::TimedOut(Timeout::Idle)) => {}
            Err(cause) => limited!(
                warn,
                "closed the connection from {}: {cause}",
                connection.peer
            ),
        }
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        let (connection, service) = (&self.connection, &self.connection.service);
        connection.calls.close();
        (service.state).connection_closed(nfs4_state::ConnectionId(connection.id));
        // This also ends the writes of a thread that has the outbox's turn.
        let _ = rustix::net::shutdown((*self.socket).as_ref(), Shutdown::Both);
        connection.hangup.raise();
        connection.closed.raise();
        connection.outbox.close();
        connection.load.update_total(0);
        service.connections.remove(connection);
    }
}

impl DeferredWork for Connection {
    fn run(&self) {
        if self.outbox.try_become_writer() {
            self.flush_or_break();
            self.note_progress();
        }
    }
}

impl TaskOwner for Connection {
    fn workers(&self) -> &Workers {
        &self.service.workers
    }

    fn quotas(&self) -> &WorkerQuotas {
        &self.quotas
    }
}

#[cfg(test)]
mod tests {
    use nfs4_wire::rpc::{CallHeader, Credential, OpaqueAuth};
    use nfs4_wire::{NFS_PROGRAM, NFS_VERSION, PROC_NULL, record};
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;
    use crate::Config;

    #[tokio::test]
    async fn a_flood_of_cheap_requests_is_served_in_turns() {
        const CALLS: usize = 8192;
        let home = tempfile::tempdir().unwrap();
        let (disturbed, _) = tokio::sync::mpsc::unbounded_channel();
        let config = Config::new([], home.path().join("state"));
        let (service, _) =
            Service::new(config, tokio::runtime::Handle::current(), disturbed).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut client = TcpStream::connect(listener.local_addr().unwrap())
            .await
            .unwrap();
        let (socket, peer) = listener.accept().await.unwrap();
        let mut call = record::begin();
        call.put(&CallHeader {
            xid: 1,
            program: NFS_PROGRAM,
            version: NFS_VERSION,
            procedure: PROC_NULL,
            credential: Credential::None,
            verifier: OpaqueAuth::NONE,
        });
        let flood = record::finish(call).concat().repeat(CALLS);
        tokio::spawn(async move {
            client.write_all(&flood).await?;
            client.shutdown().await?;
            client.read_to_end(&mut Vec::new()).await
        });
        let mut serving = pin!(Connection::accepted(1, socket, peer, Arc::new(service)).1);
        let mut turns = 0;
        poll_fn(|context| {
            turns += 1;
            serving.as_mut().poll(context)
        })
        .await;
        assert!(turns >= CALLS / OPERATIONS_PER_YIELD as usize, "{turns}");
    }
}
