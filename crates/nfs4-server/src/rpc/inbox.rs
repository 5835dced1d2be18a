//! The receiving half of a connection.

use std::io;
use std::sync::LazyLock;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use crossbeam_queue::ArrayQueue;
use nfs4_wire::record::{self, MARK_SIZE, RecordDecoder, RecordTooLarge};
use nfs4_wire::rpc::CallHeader;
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

/// Records that have left the inbox.
#[derive(Default)]
pub(super) struct Records {
    /// One record without its mark, or several with theirs.
    bytes: Bytes,
    count: usize,
    has_marks: bool,
    copied_below: usize,
}

pub(super) struct Inbox {
    buffer: BytesMut,
    decoder: RecordDecoder,
    chunk: usize,
    is_large: bool,
    after_large_record: bool,
    expects_long_waits: bool,
}

impl Inbox {
    pub(super) fn new(largest_record: usize) -> Self {
        Self {
            buffer: BytesMut::new(),
            decoder: RecordDecoder::new(largest_record),
            chunk: MIN_CHUNK,
            is_large: false,
            after_large_record: false,
            expects_long_waits: false,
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
        Ok(Some(copy_if_small(record, self.copied_below())))
    }

    /// How many of the next records, up to `most`, are small calls that may run in any order. Other
    /// flavours may not: RPCSEC_GSS has its sequence window, and a TLS probe changes what follows.
    pub(super) fn count_calls(&self, most: usize) -> usize {
        match self.decoder.has_fragments() {
            true => 0,
            false => self.call_sizes().take(most).count(),
        }
    }

    /// Takes `count` of the records that [`Self::count_calls`] has counted.
    pub(super) fn take_calls(&mut self, count: usize) -> Records {
        let size = self.call_sizes().take(count).sum();
        let bytes = self.buffer.split_to(size).freeze();
        self.after_large_record = false;
        Records {
            bytes,
            count,
            has_marks: true,
            copied_below: self.copied_below(),
        }
    }

    pub(super) fn expect_long_waits(&mut self, expects: bool) {
        self.expects_long_waits = expects;
    }

    /// A small request that waits must not keep a large buffer alive, so it is copied.
    fn copied_below(&self) -> usize {
        match (self.is_large, self.expects_long_waits) {
            (false, _) => 0,
            (true, false) => MIN_CHUNK / 2,
            (true, true) => MAX_PAYLOAD / 2,
        }
    }

    /// With their marks.
    fn call_sizes(&self) -> impl Iterator<Item = usize> {
        let mut rest = &self.buffer[..];
        std::iter::from_fn(move || {
            // No limit on records is as low as this size.
            let is_small_call =
                |it: &&[u8]| it.len() < PAYLOAD_OVERHEAD && CallHeader::is_plain(it);
            let size = MARK_SIZE + record::first_whole(rest).filter(is_small_call)?.len();
            rest = &rest[size..];
            Some(size)
        })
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

impl Records {
    pub(super) fn one(record: Bytes) -> Self {
        Self {
            bytes: record,
            count: 1,
            ..Self::default()
        }
    }

    /// Gives the records a reference count of their own, so that threads that run parts of one
    /// buffer do not write the same cache line.
    pub(super) fn unshared(self) -> Self {
        let bytes = Bytes::from_owner(self.bytes);
        Self { bytes, ..self }
    }

    pub(super) fn len(&self) -> usize {
        self.count
    }

    pub(super) fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes.len()
    }

    pub(super) fn next(&mut self) -> Option<Bytes> {
        self.count = self.count.checked_sub(1)?;
        if !self.has_marks {
            return Some(std::mem::take(&mut self.bytes));
        }
        let length = record::first_whole(&self.bytes)?.len();
        self.bytes.advance(MARK_SIZE);
        let record = self.bytes.split_to(length);
        Some(copy_if_small(record, self.copied_below))
    }
}

fn copy_if_small(record: Bytes, copied_below: usize) -> Bytes {
    match record.len() < copied_below {
        true => Bytes::copy_from_slice(&record),
        false => record,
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
