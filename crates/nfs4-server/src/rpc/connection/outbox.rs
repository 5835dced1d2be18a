//! The sending half of a connection.
//!
//! One thread at a time is the writer. The thread that finishes a reply becomes the writer, unless
//! there is one already, which then sends that reply too. A busy worker only queues a small reply,
//! so that several go in one write. The connection's own task writes only after the socket was
//! full, or when replies keep coming as fast as a writer sends them.
//!
//! Small replies overtake large ones, so that one user's READs do not hold up another's requests.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use bytes::{Buf, Bytes};
use nfs4_export::Spliced;
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::net::tcp::OwnedWriteHalf;
use tokio::sync::Notify;

use super::timeouts::Progress;
use crate::rpc::Reply;

const SEGMENTS_PER_WRITE: usize = 256;
/// A writer empties the queue at most this often, since it has requests of its own to run. The
/// connection's task then takes over, and reads no more requests while it writes.
const BATCHES_PER_FLUSH: usize = 8;
const LARGE_REPLY: usize = 64 << 10;
/// A batch takes large replies until it has this many bytes of them.
const LARGE_BYTES_PER_BATCH: usize = 1 << 20;
/// So many batches that leave large replies queued count as one that empties the queue.
const PARTIAL_BATCHES: usize = 32;

#[derive(Default)]
pub(super) struct Outbox {
    queue: Mutex<Queue>,
    /// Until the connection ends, only the writer takes this lock.
    sending: Mutex<Sending>,
    unsent_bytes: AtomicUsize,
    pub(super) progress: Progress,
    /// Makes `send_what_is_left` the writer.
    left_over: Notify,
}

#[derive(Default)]
struct Sending {
    /// `None` once closed, so that requests that wait for a disk keep no descriptor open.
    socket: Option<Arc<OwnedWriteHalf>>,
    batch: VecDeque<Segment>,
}

#[derive(Default)]
struct Queue {
    segments: VecDeque<Segment>,
    large_replies: VecDeque<LargeReply>,
    has_writer: bool,
}

struct LargeReply {
    segments: VecDeque<Segment>,
    bytes: usize,
}

impl Queue {
    fn is_empty(&self) -> bool {
        self.segments.is_empty() && self.large_replies.is_empty()
    }

    fn take_writer(&mut self) -> bool {
        !std::mem::replace(&mut self.has_writer, true)
    }

    /// `batch` is empty.
    fn fill(&mut self, batch: &mut VecDeque<Segment>) {
        std::mem::swap(batch, &mut self.segments);
        let mut bytes = 0;
        while bytes < LARGE_BYTES_PER_BATCH
            && let Some(mut reply) = self.large_replies.pop_front()
        {
            batch.append(&mut reply.segments);
            bytes += reply.bytes;
        }
    }
}

enum Segment {
    Memory(Bytes),
    Pipe(Spliced),
}

impl Outbox {
    pub(super) fn new(socket: Arc<OwnedWriteHalf>) -> Self {
        let mut outbox = Self::default();
        outbox.sending.get_mut().socket = Some(socket);
        outbox
    }

    /// Drops the socket and the unsent replies.
    pub(super) fn close(&self) {
        let mut sending = self.sending.lock();
        let mut queue = self.queue.lock();
        (sending.socket, sending.batch, queue.segments) = Default::default();
        queue.large_replies.clear();
        self.unsent_bytes.store(0, SeqCst);
    }

    pub(super) fn unsent_bytes(&self) -> usize {
        self.unsent_bytes.load(SeqCst)
    }

    /// Queues a record. If this returns true, the caller is the writer and must `flush`.
    #[must_use]
    pub(super) fn push(&self, record: Reply) -> bool {
        let is_large = record.len() >= LARGE_REPLY;
        self.append(record, is_large, Queue::take_writer)
    }

    /// Like [`Self::push`], for bytes that nothing may overtake.
    #[must_use]
    pub(super) fn push_in_order(&self, bytes: Reply) -> bool {
        self.append(bytes, false, Queue::take_writer)
    }

    /// Queues a small record for a later flush, which the caller must arrange if this returns true.
    #[must_use]
    pub(super) fn leave(&self, record: Reply) -> bool {
        self.append(record, false, |queue| queue.is_empty() && !queue.has_writer)
    }

    /// `before` sees the queue without the record, under the same lock.
    fn append(
        &self,
        record: Reply,
        is_large: bool,
        before: impl FnOnce(&mut Queue) -> bool,
    ) -> bool {
        let mut bytes = record.len();
        let mut head = record.head.finish();
        let mut queue = self.queue.lock();
        let outcome = before(&mut queue);
        let mut large = VecDeque::new();
        let segments = if is_large {
            &mut large
        } else {
            &mut queue.segments
        };
        for piece in &mut head {
            segments.push_back(Segment::Memory(std::mem::take(piece)));
        }
        if let Some(tail) = record.tail.filter(|it| it.remaining() != 0) {
            let padding = &[0; 3][..tail.remaining().wrapping_neg() % 4];
            segments.push_back(Segment::Pipe(tail));
            if !padding.is_empty() {
                bytes += padding.len();
                segments.push_back(Segment::Memory(Bytes::from_static(padding)));
            }
        }
        if is_large {
            queue.large_replies.push_back(LargeReply {
                segments: large,
                bytes,
            });
        }
        self.unsent_bytes.fetch_add(bytes, SeqCst);
        outcome
    }

    /// Records then gather until the caller's `flush`.
    #[must_use]
    pub(super) fn try_become_writer(&self) -> bool {
        self.queue.lock().take_writer()
    }

    /// Writes the queue and stops being the writer. After an error there is never another writer.
    pub(super) fn flush(&self) -> io::Result<()> {
        let mut sending = self.sending.lock();
        let Sending { socket, batch } = &mut *sending;
        let socket = socket.as_deref().ok_or(io::ErrorKind::NotConnected)?;
        let mut batches = 0;
        loop {
            if batch.is_empty() {
                let mut queue = self.queue.lock();
                if queue.is_empty() {
                    drop(sending);
                    self.progress.caught_up();
                    queue.has_writer = false;
                    return Ok(());
                }
                if batches >= BATCHES_PER_FLUSH * PARTIAL_BATCHES {
                    break;
                }
                queue.fill(batch);
                batches += if queue.is_empty() { PARTIAL_BATCHES } else { 1 };
            }
            match write(socket.as_ref(), batch) {
                Ok(written) => {
                    self.unsent_bytes.fetch_sub(written, SeqCst);
                    self.progress.moved(written);
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(error) => return Err(error),
            }
        }
        drop(sending);
        self.left_over.notify_one();
        Ok(())
    }

    /// Waits until a writer has left replies unsent and the socket has room, and then writes.
    pub(super) async fn send_what_is_left(&self, socket: &TcpStream) -> io::Result<()> {
        self.left_over.notified().await;
        socket.writable().await?;
        self.flush()
    }
}

/// Sends from the front of `batch`, and removes the bytes that were sent.
fn write(socket: &TcpStream, batch: &mut VecDeque<Segment>) -> io::Result<usize> {
    if let Some(Segment::Pipe(spliced)) = batch.front_mut() {
        let written = socket.try_io(Interest::WRITABLE, || spliced.send(socket.as_fd()))?;
        if spliced.remaining() == 0 {
            batch.pop_front();
        }
        return Ok(written);
    }
    let front = batch.iter().take(SEGMENTS_PER_WRITE);
    let in_memory = front.map_while(|segment| match segment {
        Segment::Memory(bytes) => Some(IoSlice::new(bytes)),
        Segment::Pipe(_) => None,
    });
    let written = match &in_memory.collect::<SmallVec<[IoSlice; 16]>>()[..] {
        // `send` costs the kernel less than `writev`.
        [one] => socket.try_write(one)?,
        several => socket.try_write_vectored(several)?,
    };
    let mut left = written;
    while let Some(Segment::Memory(bytes)) = batch.front_mut() {
        if bytes.len() > left {
            bytes.advance(left);
            break;
        }
        left -= bytes.len();
        batch.pop_front();
    }
    Ok(written)
}
