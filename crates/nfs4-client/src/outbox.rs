//! The records that wait to be sent on a connection.

use bytes::Bytes;
use nfs4_wire::record::{self, MARK_SIZE};
use nfs4_wire::{Encode, Segments, Writer};
use parking_lot::Mutex;

/// Bounds on the initial capacity of a batch.
const MIN_CAPACITY: usize = 512;
const MAX_CAPACITY: usize = 32 << 10;

/// Records are encoded straight into one buffer, so all that are ready cost one allocation, one
/// wake-up and one write between them.
#[derive(Debug, Default)]
pub(crate) struct Outbox {
    batch: Mutex<Batch>,
    filled: tokio::sync::Notify,
    emptied: tokio::sync::Notify,
}

#[derive(Debug, Default)]
struct Batch {
    writer: Writer,
    previous_length: usize,
    is_being_written: bool,
    is_closed: bool,
}

impl Outbox {
    pub(crate) fn push_record(&self, encode: impl FnOnce(&mut Writer)) {
        self.push(|writer| {
            let start = writer.placeholder();
            encode(writer);
            writer.patch_u32(start, record::mark(writer.position() - start - MARK_SIZE));
        });
    }

    /// Queues an RPC call or reply as one record.
    pub(crate) fn push_message(&self, header: &impl Encode, body: &impl Encode) {
        self.push_record(|writer| {
            writer.put(header);
            writer.put(body);
        });
    }

    pub(crate) fn push_raw(&self, bytes: &Bytes) {
        self.push(|writer| writer.append(bytes));
    }

    /// Waits until something is queued, and takes all of it.
    pub(crate) async fn take(&self) -> Segments {
        self.filled.notified().await;
        let mut batch = self.batch.lock();
        batch.previous_length = batch.writer.position();
        batch.is_being_written = true;
        std::mem::take(&mut batch.writer).finish()
    }

    /// The socket has accepted all that was taken.
    pub(crate) fn note_written(&self) {
        self.batch.lock().is_being_written = false;
        self.emptied.notify_waiters();
    }

    pub(crate) async fn wait_until_written(&self) {
        let is_busy = |batch: &Batch| batch.is_being_written || batch.writer.position() != 0;
        loop {
            let emptied = self.emptied.notified();
            if !is_busy(&self.batch.lock()) {
                return;
            }
            emptied.await;
        }
    }

    /// Drops what is queued now or later. Pending replies report the failure.
    pub(crate) fn close(&self) {
        *self.batch.lock() = Batch {
            is_closed: true,
            ..Batch::default()
        };
        self.emptied.notify_waiters();
    }

    fn push(&self, write: impl FnOnce(&mut Writer)) {
        let mut batch = self.batch.lock();
        if batch.is_closed {
            return;
        }
        let is_first = batch.writer.position() == 0;
        if is_first {
            batch.writer =
                Writer::with_capacity(batch.previous_length.clamp(MIN_CAPACITY, MAX_CAPACITY));
        }
        write(&mut batch.writer);
        drop(batch);
        if is_first {
            self.filled.notify_one();
        }
    }
}
