//! One TCP connection, whose requests run concurrently.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use nfs4_wire::record::RecordTooLarge;
use rustix::net::{Shutdown, sockopt};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::hangup::HangupSignal;
use super::inbox::Inbox;
use super::outbox::Outbox;
use super::{Calls, Reply, rpc};
use crate::limits;
use crate::log_limit::limited;
use crate::service::Service;
use crate::workers::{Owner, Workers};

/// How long a connection may be silent before the kernel checks that its peer still exists.
const KEEPALIVE_AFTER: Duration = Duration::from_secs(120);

/// A connection that is not being read does not otherwise notice that its peer has left.
const HANGUP_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// Replies that are ready at once go out together, but not later than this many bytes.
const GATHERED_BYTES: usize = 256 << 10;

pub(crate) struct Connection {
    pub(crate) id: u64,
    pub(crate) peer: SocketAddr,
    pub(crate) service: Arc<Service>,
    pub(crate) calls: Arc<Calls>,
    pub(crate) hangup: HangupSignal,
    /// Held while a request waits for the name service.
    pub(crate) name_lookups: tokio::sync::Mutex<()>,
    socket: OwnedWriteHalf,
    outbox: Outbox,
    requests_in_flight: AtomicUsize,
    request_bytes_in_flight: AtomicUsize,
    /// The reader waits for `progress`.
    reader_paused: AtomicBool,
    is_draining: AtomicBool,
    progress: Notify,
    broken: Notify,
}

/// Why a connection cannot go on.
#[derive(Debug, thiserror::Error)]
pub(super) enum Hangup {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    TooLarge(#[from] RecordTooLarge),
    #[error("it sent something that is not RPC")]
    NotRpc,
}

impl Connection {
    /// The connection, and the future that serves it until it closes.
    pub(crate) fn accepted(
        id: u64,
        socket: TcpStream,
        peer: SocketAddr,
        service: Arc<Service>,
    ) -> (Arc<Self>, impl Future<Output = ()>) {
        let (receiver, socket) = socket.into_split();
        let connection = Arc::new(Self {
            id,
            peer: SocketAddr::new(peer.ip().to_canonical(), peer.port()),
            service,
            calls: Arc::default(),
            hangup: HangupSignal::default(),
            name_lookups: tokio::sync::Mutex::default(),
            socket,
            outbox: Outbox::default(),
            requests_in_flight: AtomicUsize::new(0),
            request_bytes_in_flight: AtomicUsize::new(0),
            reader_paused: AtomicBool::new(false),
            is_draining: AtomicBool::new(false),
            progress: Notify::new(),
            broken: Notify::new(),
        });
        (Arc::clone(&connection), Self::serve(connection, receiver))
    }

    async fn serve(connection: Arc<Self>, receiver: OwnedReadHalf) {
        let Self { id, peer, .. } = *connection;
        // This future is dropped when the server stops.
        let _hangup = connection.hangup.raise_on_drop();
        let outcome = tokio::select! {
            outcome = connection.receive(receiver) => outcome,
            Err(error) = connection.send_what_did_not_fit() => Err(error.into()),
            () = connection.broken.notified() => Ok(()),
        };
        connection.calls.close();
        match outcome {
            Ok(()) | Err(Hangup::Io(_)) => {}
            Err(cause) => limited!(warn, "closed the connection from {peer}: {cause}"),
        }
        connection
            .service
            .state
            .connection_closed(nfs4_state::ConnectionId(id));
        // Requests in flight keep the descriptor open, but the peer must learn now.
        let _ = rustix::net::shutdown(connection.socket(), Shutdown::Both);
    }

    fn socket(&self) -> &TcpStream {
        self.socket.as_ref()
    }

    /// From here on it is as if the peer had stopped sending.
    pub(super) fn stop_reading(&self) {
        self.is_draining.store(true, SeqCst);
        // This wakes the reader, but the kernel goes on delivering what arrives.
        let _ = rustix::net::shutdown(self.socket(), Shutdown::Read);
    }

    async fn receive(self: &Arc<Self>, mut receiver: OwnedReadHalf) -> Result<(), Hangup> {
        self.socket().set_nodelay(true)?;
        sockopt::set_socket_keepalive(self.socket(), true).map_err(io::Error::from)?;
        sockopt::set_tcp_keepidle(self.socket(), KEEPALIVE_AFTER).map_err(io::Error::from)?;
        let mut inbox = Inbox::new(limits::RECORD_BYTES);
        while !self.is_draining.load(SeqCst) && inbox.fill(&mut receiver).await? {
            while self.start_requests(&mut inbox)? {
                self.pause_until(|| self.has_room()).await;
                tokio::task::coop::consume_budget().await;
            }
        }
        // A peer that has only stopped sending still gets its replies, but can answer no call.
        self.calls.close();
        self.hangup.raise();
        let in_flight = || self.requests_in_flight.load(SeqCst) + self.outbox.unsent_bytes();
        self.pause_until(|| in_flight() == 0).await;
        Ok(())
    }

    /// Starts requests that have arrived whole. Returns true if it may have left some.
    fn start_requests(self: &Arc<Self>, inbox: &mut Inbox) -> Result<bool, Hangup> {
        let gathers = self.outbox.take_turn();
        let mut start = || {
            while self.has_room() {
                let Some(record) = inbox.next_record()? else {
                    return Ok(false);
                };
                rpc::receive(self, record)?;
                if self.outbox.unsent_bytes() >= GATHERED_BYTES {
                    break;
                }
            }
            Ok(true)
        };
        let outcome = start();
        if gathers {
            self.outbox.flush(self.socket())?;
        }
        outcome
    }

    fn has_room(&self) -> bool {
        let bytes = self.request_bytes_in_flight.load(SeqCst) + self.outbox.unsent_bytes();
        self.requests_in_flight.load(SeqCst) < limits::REQUESTS_PER_CONNECTION
            && bytes < limits::BUFFERED_BYTES_PER_CONNECTION
    }

    async fn pause_until(&self, condition: impl Fn() -> bool) {
        if condition() {
            return;
        }
        self.reader_paused.store(true, SeqCst);
        while !condition() {
            if timeout(HANGUP_CHECK_INTERVAL, self.progress.notified())
                .await
                .is_err()
            {
                self.hangup.check(self.socket());
            }
        }
        self.reader_paused.store(false, SeqCst);
    }

    fn note_progress(&self) {
        if self.reader_paused.load(SeqCst) {
            self.progress.notify_one();
        }
    }

    async fn send_what_did_not_fit(&self) -> io::Result<Infallible> {
        loop {
            self.outbox.drain_when_full(self.socket()).await?;
            self.note_progress();
        }
    }

    /// Sends a record from any thread, without waiting.
    pub(crate) fn send(&self, record: impl Into<Reply>) {
        if self.outbox.push(record.into().into_segments())
            && self.outbox.flush(self.socket()).is_err()
        {
            self.broken.notify_one();
        }
        self.note_progress();
    }

    pub(super) fn request_started(&self, bytes: usize) {
        self.requests_in_flight.fetch_add(1, SeqCst);
        self.request_bytes_in_flight.fetch_add(bytes, SeqCst);
    }

    /// Without a reply the connection closes: a client would otherwise wait forever.
    pub(super) fn request_ended(&self, bytes: usize, reply: Option<Reply>) {
        match reply {
            Some(reply) => self.send(reply),
            None => self.broken.notify_one(),
        }
        self.request_bytes_in_flight.fetch_sub(bytes, SeqCst);
        self.requests_in_flight.fetch_sub(1, SeqCst);
        self.note_progress();
    }
}

impl Owner for Connection {
    fn workers(&self) -> &Workers {
        &self.service.workers
    }
}
