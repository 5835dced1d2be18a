//! The sending half of a connection.
//!
//! The thread that finishes a reply writes it, unless another is writing: then that one takes it
//! along. Only when the socket is full does the connection's own task step in.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::net::TcpStream;
use tokio::sync::Notify;

const SEGMENTS_PER_WRITE: usize = 256;

#[derive(Default)]
pub(super) struct Outbox {
    queue: Mutex<Queue>,
    /// Segments on their way out. Only the holder of the turn locks it.
    batch: Mutex<VecDeque<Bytes>>,
    unsent_bytes: AtomicUsize,
    /// The turn was left to `drain_when_full`.
    socket_full: Notify,
}

#[derive(Default)]
struct Queue {
    segments: VecDeque<Bytes>,
    turn_taken: bool,
}

impl Outbox {
    pub(super) fn unsent_bytes(&self) -> usize {
        self.unsent_bytes.load(SeqCst)
    }

    /// Queues a record. If it returns true, the caller has the turn and must `flush`.
    #[must_use]
    pub(super) fn push(&self, record: impl IntoIterator<Item = Bytes>) -> bool {
        let mut queue = self.queue.lock();
        let mut bytes = 0;
        let record = record.into_iter().filter(|segment| !segment.is_empty());
        queue
            .segments
            .extend(record.inspect(|segment| bytes += segment.len()));
        self.unsent_bytes.fetch_add(bytes, SeqCst);
        !std::mem::replace(&mut queue.turn_taken, true)
    }

    /// Takes the turn, so that records gather until the caller's `flush`.
    #[must_use]
    pub(super) fn take_turn(&self) -> bool {
        self.push([])
    }

    /// Writes what is queued and gives up the turn. After an error nobody gets it again.
    pub(super) fn flush(&self, socket: &TcpStream) -> io::Result<()> {
        let mut batch = self.batch.lock();
        loop {
            if batch.is_empty() {
                let mut queue = self.queue.lock();
                if queue.segments.is_empty() {
                    drop(batch);
                    queue.turn_taken = false;
                    return Ok(());
                }
                std::mem::swap(&mut *batch, &mut queue.segments);
            }
            match write(socket, &batch) {
                Ok(written) => {
                    self.unsent_bytes.fetch_sub(written, SeqCst);
                    consume(&mut batch, written);
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    drop(batch);
                    self.socket_full.notify_one();
                    return Ok(());
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Waits until the socket has been full and has room again, and then writes.
    pub(super) async fn drain_when_full(&self, socket: &TcpStream) -> io::Result<()> {
        self.socket_full.notified().await;
        socket.writable().await?;
        self.flush(socket)
    }
}

fn write(socket: &TcpStream, batch: &VecDeque<Bytes>) -> io::Result<usize> {
    let slices: SmallVec<[IoSlice; 16]> = batch
        .iter()
        .take(SEGMENTS_PER_WRITE)
        .map(|segment| IoSlice::new(segment))
        .collect();
    socket.try_write_vectored(&slices)
}

fn consume(batch: &mut VecDeque<Bytes>, mut written: usize) {
    while let Some(segment) = batch.front_mut() {
        if segment.len() > written {
            return segment.advance(written);
        }
        written -= segment.len();
        batch.pop_front();
    }
}
