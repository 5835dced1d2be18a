//! The loop that reads a connection and starts its requests, and pauses while it has too many.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::task::Poll;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use rustix::net::sockopt;
use tokio::net::tcp::OwnedReadHalf;
use tokio::time::timeout;

use super::backlog::{self, MAX_BATCH};
use super::batch::{self, Dispatcher, GATHERED_BYTES, OPERATIONS_PER_YIELD};
use super::tls::Tls;
use super::{CloseReason, Connection, drain};
use crate::rpc::inbox::{Inbox, Records};
use crate::runtime::{clock, limited};

/// How long a connection may be silent before the kernel checks that its peer still exists.
const KEEPALIVE_AFTER: Duration = Duration::from_secs(120);
/// A paused reader polls this often, since it would not otherwise notice that its peer has left.
const HANGUP_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// A connection that has had no room for this long is taken to be stuck on a hung file system.
const MAX_BLOCKED_TIME: Duration = Duration::from_secs(10);
/// After a read of this size, the reader yields to other connections.
const LONG_READ: usize = 32 << 10;
/// How far the reader looks ahead. If it gets no runner, it counts these again for its next batch.
const COUNTED_CALLS: usize = 4 * MAX_BATCH;

const TLS_READ_BYTES: usize = 128 << 10;

pub(super) struct RecordReader<'a, D> {
    connection: &'a Connection,
    dispatcher: &'a Arc<D>,
    inbox: Inbox,
    /// The rest of a batch that has ended early.
    unfinished: Records,
    socket: OwnedReadHalf,
    lease: Duration,
    /// Since the reader last yielded or waited.
    operations_started: u32,
}

impl<'a, D: Dispatcher> RecordReader<'a, D> {
    pub(super) fn new(
        dispatcher: &'a Arc<D>,
        socket: OwnedReadHalf,
        max_record: usize,
        lease: Duration,
    ) -> Self {
        Self {
            connection: dispatcher.connection(),
            dispatcher,
            inbox: Inbox::new(max_record),
            unfinished: Records::default(),
            socket,
            lease,
            operations_started: 0,
        }
    }

    pub(super) async fn run(mut self) -> Result<(), CloseReason> {
        let connection = self.connection;
        let socket = self.socket.as_ref();
        socket.set_nodelay(true)?;
        sockopt::set_socket_keepalive(socket, true).map_err(io::Error::from)?;
        sockopt::set_tcp_keepidle(socket, KEEPALIVE_AFTER).map_err(io::Error::from)?;
        while let received @ 1.. = self.next_bytes().await? {
            connection.inbound.moved(received);
            self.inbox
                .expect_long_waits(connection.load.throttled_requests() != 0);
            let now = clock::now().as_millis();
            connection.last_read.store(now, Relaxed);
            connection.is_mid_record.store(false, Relaxed);
            while !connection.is_draining() && self.start_requests()? {
                let goes_on = || connection.has_room() || connection.is_draining();
                self.pause_until(goes_on).await;
                self.yield_to_others().await;
            }
            let is_mid_record = self.inbox.is_mid_record();
            connection.is_mid_record.store(is_mid_record, Relaxed);
            if received >= LONG_READ {
                self.yield_to_others().await;
            }
        }
        // A peer that has only stopped sending still gets its replies, but can answer no call.
        connection.calls.close();
        connection.hangup.raise();
        let in_flight = || connection.load.requests() + connection.outbox.unsent_bytes();
        self.pause_until(|| in_flight() == 0).await;
        let (socket, is_draining) = (self.socket.as_ref(), connection.is_draining());
        if is_draining {
            drain::wait_for_delivery(socket).await?;
        }
        if let Some(tls) = connection.tls.get() {
            connection.with_queue(|queue| tls.close(queue))?;
        }
        if is_draining {
            drain::discard_unread_requests(socket).await?;
        }
        Ok(())
    }

    /// Gives 0 at the end, and once the connection drains. A wait for the peer counts as a yield, so
    /// a connection that is not busy never has to yield.
    async fn next_bytes(&mut self) -> Result<usize, CloseReason> {
        let mut filling = pin!(fill(self.connection, &mut self.inbox, &mut self.socket));
        poll_fn(|context| {
            let tls = &self.connection.tls;
            // While the connection drains, `drain::watch` wakes this task again and again.
            if self.connection.is_draining()
                && !tls.get().is_some_and(Tls::is_about_to_be_established)
            {
                return Poll::Ready(Ok(0));
            }
            let filled = filling.as_mut().poll(context);
            if filled.is_pending() {
                self.operations_started = 0;
            }
            filled
        })
        .await
    }

    async fn yield_to_others(&mut self) {
        self.operations_started = 0;
        self.connection.account().yield_to_others().await;
    }

    /// Starts the requests that have arrived whole. Returns true if some may be left.
    fn start_requests(&mut self) -> Result<bool, CloseReason> {
        let connection = self.connection;
        let gathers = connection.outbox.try_become_writer();
        let outcome = self.start_batches();
        if gathers {
            connection.flush()?;
            let unsent_bytes = connection.outbox.unsent_bytes();
            connection.load.update_total(unsent_bytes);
        }
        outcome
    }

    fn start_batches(&mut self) -> Result<bool, CloseReason> {
        let connection = self.connection;
        while let room @ 1.. = connection.room() {
            if self.unfinished.is_empty() && !self.take_records(room)? {
                return Ok(false);
            }
            connection.inbound.caught_up();
            if !self.unfinished.is_empty() {
                let was_plain = !connection.uses_tls();
                let operations = batch::run(self.dispatcher, &mut self.unfinished)?;
                // Bytes that arrived before the TLS probe was answered must not count as protected.
                if was_plain && connection.uses_tls() && self.inbox.is_mid_record() {
                    return Err(CloseReason::CallsAroundTlsProbe);
                }
                self.operations_started = self.operations_started.saturating_add(operations);
            }
            if connection.outbox.unsent_bytes() >= GATHERED_BYTES
                || self.operations_started >= OPERATIONS_PER_YIELD
            {
                break;
            }
        }
        Ok(true)
    }

    /// Moves up to `most` records to the backlog, or else to `unfinished`. Returns false if no
    /// record is whole.
    fn take_records(&mut self, most: usize) -> Result<bool, CloseReason> {
        let calls = self.inbox.count_calls(most.min(COUNTED_CALLS));
        if calls == 0 {
            let record = self.inbox.next_record()?;
            self.unfinished = record.map(Records::one).unwrap_or_default();
            return Ok(!self.unfinished.is_empty());
        }
        if !backlog::hand_over(self.dispatcher, &mut self.inbox, calls) {
            self.unfinished = self.inbox.take_calls(calls.min(MAX_BATCH));
        }
        Ok(true)
    }

    async fn pause_until(&mut self, condition: impl Fn() -> bool) {
        let connection = self.connection;
        if condition() {
            return;
        }
        connection.load.log_any_shortage();
        connection.reader_paused.store(true, SeqCst);
        let longest_wait = MAX_BLOCKED_TIME.min(self.lease / 4);
        let since = Instant::now();
        while !condition() {
            let progress = timeout(HANGUP_CHECK_INTERVAL, connection.progress.notified());
            if progress.await.is_err() {
                connection.hangup.raise_if_hung_up(self.socket.as_ref());
                if !connection.has_room() {
                    limited!(
                        info,
                        "not reading from {}: see the limits `requests`, `connection-buffer-mib` and `buffer-mib`",
                        connection.peer
                    );
                }
                if since.elapsed() >= longest_wait {
                    connection.load.note_blocked();
                }
            }
        }
        connection.reader_paused.store(false, SeqCst);
    }
}

/// Like [`Inbox::fill`], with or without TLS.
async fn fill(
    connection: &Connection,
    inbox: &mut Inbox,
    socket: &mut OwnedReadHalf,
) -> Result<usize, CloseReason> {
    let Some(tls) = connection.tls.get() else {
        return Ok(inbox.fill(socket).await?);
    };
    loop {
        socket.readable().await?;
        let _permit = match tls.is_established() {
            true => None,
            false => Some(connection.account().tls_handshake_permit().await),
        };
        // The buffer is made only now, so that a quiet connection has none.
        let mut received = BytesMut::with_capacity(TLS_READ_BYTES);
        match socket.try_read_buf(&mut received) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => continue,
            read => read?,
        };
        let mut delivered = 0;
        let deliver = |plain: &[u8]| {
            delivered += plain.len();
            inbox.push(plain);
        };
        let is_open = connection.with_queue(|queue| tls.decrypt(&received, deliver, queue))?;
        if received.is_empty() || !is_open {
            return Ok(delivered);
        } else if delivered != 0 {
            return Ok(received.len());
        }
        tokio::task::coop::consume_budget().await;
    }
}
