//! The receiving half of a connection.

use std::io;
use std::sync::LazyLock;

use bytes::{BufMut, Bytes, BytesMut};
use crossbeam_queue::ArrayQueue;
use nfs4_wire::record::{RecordDecoder, RecordTooLarge};
use tokio::io::AsyncReadExt;
use tokio::net::tcp::OwnedReadHalf;

use crate::limits::{MAX_PAYLOAD, PAYLOAD_OVERHEAD};

/// The buffer grows while reads fill it, so that a quiet connection costs little.
const MIN_CHUNK: usize = 4 << 10;
const MAX_CHUNK: usize = 256 << 10;

/// Large buffers that connections have replaced. Each can be reused, with no page faults, once the
/// requests whose bytes it holds have ended.
static USED: LazyLock<ArrayQueue<BytesMut>> = LazyLock::new(|| ArrayQueue::new(16));
const LARGE_BUFFER: usize = MAX_PAYLOAD + PAYLOAD_OVERHEAD + 2 * MIN_CHUNK;

pub(super) struct Inbox {
    buffer: BytesMut,
    decoder: RecordDecoder,
    chunk: usize,
    is_large: bool,
    after_large_record: bool,
}

impl Inbox {
    pub(super) fn new(largest_record: usize) -> Self {
        Self {
            buffer: BytesMut::new(),
            decoder: RecordDecoder::new(largest_record),
            chunk: MIN_CHUNK,
            is_large: false,
            after_large_record: false,
        }
    }

    /// Waits for more bytes. Returns how many, which is 0 at the end of the stream.
    pub(super) async fn fill(&mut self, socket: &mut OwnedReadHalf) -> io::Result<usize> {
        // Room for a claimed length is only address space until the bytes arrive.
        let missing = self.decoder.missing();
        if self.spare() < missing.max(MIN_CHUNK / 4) {
            self.make_room(self.chunk.max(missing + MIN_CHUNK));
        }
        // Little is read beyond a large record, since the start of the next would have to be moved.
        let most = if missing >= MAX_CHUNK / 4 || self.after_large_record {
            missing + MIN_CHUNK
        } else {
            self.chunk.max(missing)
        };
        let received = socket.read_buf(&mut (&mut self.buffer).limit(most)).await?;
        if received >= self.chunk / 2 {
            self.chunk = MAX_CHUNK.min(self.chunk * 2);
        } else if received < self.chunk / 64 {
            self.chunk = MIN_CHUNK.max(self.chunk / 2);
        }
        Ok(received)
    }

    /// Appends bytes that TLS has decrypted.
    pub(super) fn push(&mut self, bytes: &[u8]) {
        if self.spare() < bytes.len() {
            self.make_room(bytes.len().max(self.decoder.missing()) + MIN_CHUNK);
        }
        self.buffer.extend_from_slice(bytes);
    }

    pub(super) fn is_mid_record(&self) -> bool {
        !self.buffer.is_empty() || self.decoder.has_fragments()
    }

    pub(super) fn next_record(&mut self) -> Result<Option<Bytes>, RecordTooLarge> {
        let Some(record) = self.decoder.decode(&mut self.buffer)? else {
            return Ok(None);
        };
        self.after_large_record = record.len() >= MAX_CHUNK / 2;
        // A small request that waits must not keep a large buffer alive.
        if self.is_large && record.len() < MIN_CHUNK / 2 {
            return Ok(Some(Bytes::copy_from_slice(&record)));
        }
        Ok(Some(record))
    }

    fn make_room(&mut self, bytes: usize) {
        let needs_large = bytes >= MAX_CHUNK;
        if needs_large == self.is_large && self.buffer.try_reclaim(bytes) {
            return;
        }
        let mut next = needs_large.then(large_buffer).unwrap_or_default();
        next.reserve(self.buffer.len() + bytes);
        next.extend_from_slice(&self.buffer);
        let mut used = std::mem::replace(&mut self.buffer, next);
        if std::mem::replace(&mut self.is_large, needs_large) {
            used.clear();
            USED.force_push(used);
        }
    }

    fn spare(&self) -> usize {
        self.buffer.capacity() - self.buffer.len()
    }
}

fn large_buffer() -> BytesMut {
    if let Some(mut oldest) = USED.pop() {
        if oldest.try_reclaim(LARGE_BUFFER) {
            return oldest;
        }
        USED.force_push(oldest);
    }
    BytesMut::with_capacity(LARGE_BUFFER)
}
