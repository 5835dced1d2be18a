//! The receiving half of a connection.

use std::io;

use bytes::{Bytes, BytesMut};
use nfs4_wire::record::{RecordDecoder, RecordTooLarge};
use tokio::io::AsyncReadExt;
use tokio::net::tcp::OwnedReadHalf;

/// The buffer grows while reads fill it, so that a quiet connection costs little.
const SMALLEST_CHUNK: usize = 4 << 10;
const LARGEST_CHUNK: usize = 256 << 10;

pub(super) struct Inbox {
    buffer: BytesMut,
    decoder: RecordDecoder,
    chunk: usize,
}

impl Inbox {
    pub(super) fn new(largest_record: usize) -> Self {
        Self {
            buffer: BytesMut::new(),
            decoder: RecordDecoder::new(largest_record),
            chunk: SMALLEST_CHUNK,
        }
    }

    /// Waits for more bytes. Returns false once the peer has sent its last.
    pub(super) async fn fill(&mut self, socket: &mut OwnedReadHalf) -> io::Result<bool> {
        // Room for a claimed length is only address space until the bytes arrive.
        let missing = self.decoder.missing();
        if self.spare() < missing.max(SMALLEST_CHUNK / 4) {
            self.buffer
                .reserve(self.chunk.max(missing + SMALLEST_CHUNK));
        }
        let received = socket.read_buf(&mut self.buffer).await?;
        if received >= self.chunk / 2 {
            self.chunk = LARGEST_CHUNK.min(self.chunk * 2);
        } else if received < self.chunk / 64 {
            self.chunk = SMALLEST_CHUNK.max(self.chunk / 2);
        }
        Ok(received > 0)
    }

    pub(super) fn next_record(&mut self) -> Result<Option<Bytes>, RecordTooLarge> {
        self.decoder.decode(&mut self.buffer)
    }

    fn spare(&self) -> usize {
        self.buffer.capacity() - self.buffer.len()
    }
}
