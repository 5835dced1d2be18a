//! The task behind a connection: it writes queued records in batches, and routes those that arrive.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use nfs4_wire::record::RecordDecoder;
use nfs4_wire::rpc::{ReplyHeader, reply_xid};
use nfs4_wire::{CompoundResult, Decode, Reader};
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::{Notify, oneshot, watch};

use crate::outbox::Outbox;
use crate::{Callbacks, Error, Result};

const MAX_RECORD: usize = 16 << 20;
/// Receive buffers grow from the first size to the second, so that idle connections stay small.
const FIRST_BUFFER: usize = 4 << 10;
const BUSY_BUFFER: usize = 128 << 10;

/// A resent call can have the xid of one that still waits.
type Waiters = HashMap<u32, SmallVec<[oneshot::Sender<Bytes>; 1]>, BuildHasherDefault<XidHasher>>;

/// The client chooses the xids, so they need no keyed hash.
#[derive(Default)]
struct XidHasher(u64);

impl Hasher for XidHasher {
    fn write(&mut self, _: &[u8]) {
        unreachable!("an xid is a u32");
    }

    fn write_u32(&mut self, xid: u32) {
        self.0 = u64::from(xid).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

#[derive(Debug)]
pub(crate) struct Transport {
    pub(crate) outbox: Arc<Outbox>,
    /// `None` once the connection has ended.
    waiters: Mutex<Option<Waiters>>,
    /// Why the connection ended.
    ended: watch::Sender<Option<String>>,
    stop: Notify,
    has_received: AtomicBool,
}

impl Transport {
    /// Returns the transport, and the future that drives it until the connection ends.
    pub(crate) fn new(
        mut stream: tokio::net::TcpStream,
        callbacks: Callbacks,
        silence_timeout: Option<Duration>,
    ) -> (Arc<Self>, impl Future<Output = ()>) {
        let transport = Arc::new(Self {
            outbox: Arc::default(),
            waiters: Mutex::new(Some(Waiters::default())),
            ended: watch::Sender::new(None),
            stop: Notify::new(),
            has_received: AtomicBool::new(false),
        });
        let this = Arc::clone(&transport);
        let driver = async move {
            let (input, output) = stream.split();
            let cause = tokio::select! {
                biased;
                // Writing comes first, so that a close sends what was queued before it.
                Err(error) = stream_out(output, &this.outbox) => error,
                Err(error) = this.stream_in(input, &callbacks) => error,
                () = this.stop.notified() => io::Error::other("the client closed it"),
                error = this.watch_for_silence(silence_timeout) => error,
            };
            drop(stream);
            this.outbox.close();
            this.ended.send_replace(Some(cause.to_string()));
            this.waiters.lock().take();
        };
        (transport, driver)
    }

    pub(crate) fn expect_reply(self: &Arc<Self>, xid: u32) -> PendingReply {
        let (sender, receiver) = oneshot::channel();
        if let Some(waiters) = &mut *self.waiters.lock() {
            waiters.entry(xid).or_default().push(sender);
        }
        PendingReply {
            receiver,
            transport: Arc::clone(self),
        }
    }

    pub(crate) fn stop(&self) {
        self.stop.notify_one();
    }

    pub(crate) async fn ended(&self) {
        // The sender is a field of `self`, so the wait cannot fail.
        let _ = self.ended.subscribe().wait_for(Option::is_some).await;
    }

    async fn stream_in(&self, mut input: ReadHalf<'_>, callbacks: &Callbacks) -> io::Result<()> {
        let mut decoder = RecordDecoder::new(MAX_RECORD);
        let mut buffer = BytesMut::new();
        let mut buffer_size = FIRST_BUFFER;
        loop {
            if buffer.capacity() - buffer.len() < decoder.missing().max(buffer_size / 4) {
                make_room(&mut buffer, decoder.missing() + buffer_size).await;
            }
            let received = input.read_buf(&mut buffer).await?;
            if received == 0 {
                return Err(io::Error::other("the server closed it"));
            }
            buffer_size = (4 * received).clamp(buffer_size, BUSY_BUFFER);
            self.has_received.store(true, Relaxed);
            while let Some(record) = decoder.decode(&mut buffer).map_err(io::Error::other)? {
                match reply_xid(&record) {
                    Some(xid) => self.deliver(xid, record),
                    None => callbacks
                        .serve(record, &self.outbox)
                        .map_err(io::Error::other)?,
                }
            }
        }
    }

    /// Gives a reply to the earliest caller that still waits for it.
    fn deliver(&self, xid: u32, record: Bytes) {
        let mut waiters = self.waiters.lock();
        let Some(waiters) = &mut *waiters else { return };
        let Some(mut callers) = waiters.remove(&xid) else {
            return;
        };
        callers.retain(|caller| !caller.is_closed());
        if !callers.is_empty() {
            let _ = callers.remove(0).send(record);
        }
        if !callers.is_empty() {
            waiters.insert(xid, callers);
        }
    }

    /// One timer for the connection costs less than one for each call.
    async fn watch_for_silence(&self, silence_timeout: Option<Duration>) -> io::Error {
        let Some(silence_timeout) = silence_timeout else {
            return std::future::pending().await;
        };
        loop {
            let was_waiting = self.has_waiters();
            self.has_received.store(false, Relaxed);
            tokio::time::sleep(silence_timeout).await;
            if was_waiting && self.has_waiters() && !self.has_received.load(Relaxed) {
                return io::Error::other(format!(
                    "the server sent nothing for {silence_timeout:?}"
                ));
            }
        }
    }

    fn has_waiters(&self) -> bool {
        let waiters = self.waiters.lock();
        let mut callers = waiters.iter().flat_map(Waiters::values).flatten();
        callers.any(|caller| !caller.is_closed())
    }
}

/// Replies keep the buffer alive until their callers have run, so those run first. A new buffer for
/// each large reply would cost more in page faults than the reply costs to copy.
async fn make_room(buffer: &mut BytesMut, bytes: usize) {
    if !buffer.try_reclaim(bytes) {
        tokio::task::yield_now().await;
        buffer.reserve(bytes);
    }
}

async fn stream_out(mut output: WriteHalf<'_>, outbox: &Outbox) -> io::Result<()> {
    loop {
        let batch = outbox.take().await;
        let mut slices: SmallVec<[IoSlice; 8]> =
            batch.iter().map(|piece| IoSlice::new(piece)).collect();
        let mut unsent = &mut slices[..];
        while !unsent.is_empty() {
            match output.write_vectored(unsent).await {
                Ok(written) => IoSlice::advance_slices(&mut unsent, written),
                // Replies may still be unread. The reading side reports the end after them.
                Err(error) if is_hang_up(&error) => return Ok(()),
                Err(error) => return Err(error),
            }
        }
        outbox.note_written();
    }
}

fn is_hang_up(error: &io::Error) -> bool {
    [io::ErrorKind::BrokenPipe, io::ErrorKind::ConnectionReset].contains(&error.kind())
}

/// A reader at the procedure's results.
pub(crate) fn skip_reply_header(record: Bytes) -> Result<Reader> {
    let mut reader = Reader::new(record);
    let header: ReplyHeader = reader.get()?;
    header.outcome.map_err(Error::Rejected)?;
    Ok(reader)
}

/// A reply that is yet to come. Awaiting it gives the whole record, RPC header included.
#[derive(Debug)]
pub struct PendingReply {
    receiver: oneshot::Receiver<Bytes>,
    transport: Arc<Transport>,
}

impl PendingReply {
    /// The procedure's results, undecoded.
    pub async fn body(self) -> Result<Bytes> {
        Ok(skip_reply_header(self.await?)?.rest())
    }

    /// The results of a COMPOUND, whatever its status.
    pub async fn compound(self) -> Result<CompoundResult> {
        Ok(CompoundResult::from_bytes(self.body().await?)?)
    }
}

impl Future for PendingReply {
    type Output = Result<Bytes>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let received = ready!(Pin::new(&mut self.receiver).poll(context));
        let cause = || self.transport.ended.borrow().clone().unwrap_or_default();
        Poll::Ready(received.map_err(|_| Error::Disconnected(cause())))
    }
}
