//! Keeps a READ from seeing part of a WRITE.
//!
//! A read that no write overlaps in time takes no lock: it checks afterwards that none began.
//! Otherwise reads and writes of the same bytes take turns, in the order in which they came.

use parking_lot::{Condvar, Mutex, MutexGuard};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst, fence};

#[derive(Default)]
pub(crate) struct RangeLocks {
    writes_begun: AtomicU64,
    writes_ended: AtomicU64,
    queue: Mutex<RangeQueue>,
    moved: Condvar,
}

#[derive(Default)]
struct RangeQueue {
    last_ticket: u64,
    /// The requests that hold a range and those that wait, oldest first.
    requests: Vec<RangeRequest>,
}

#[derive(Clone, Copy, PartialEq)]
enum Io {
    Read,
    Write,
}

struct RangeRequest {
    ticket: u64,
    bytes: Range<u64>,
    io: Io,
}

impl RangeQueue {
    /// Only reads and writes conflict: the kernel orders writes among themselves.
    fn is_blocked(&self, ticket: u64, bytes: &Range<u64>, io: Io) -> bool {
        let mut earlier = self.requests.iter().take_while(|it| it.ticket < ticket);
        earlier.any(|it| it.io != io && it.bytes.start < bytes.end && bytes.start < it.bytes.end)
    }
}

/// The count of writes at a moment when none was in progress, as in a seqlock.
#[derive(Clone, Copy)]
pub(crate) struct ReadSeq(u64);

pub(crate) struct RangeGuard<'a> {
    locks: &'a RangeLocks,
    ticket: u64,
    io: Io,
}

impl RangeLocks {
    pub(crate) fn read_seq(&self) -> Option<ReadSeq> {
        let ended = self.writes_ended.load(SeqCst);
        (self.writes_begun.load(SeqCst) == ended).then_some(ReadSeq(ended))
    }

    pub(crate) fn is_unchanged_since(&self, read_seq: Option<ReadSeq>) -> bool {
        // The kernel's copy of the data must be complete before the count is read.
        fence(SeqCst);
        read_seq.is_some_and(|read_seq| self.writes_begun.load(SeqCst) == read_seq.0)
    }

    pub(crate) fn try_read(&self, bytes: Range<u64>) -> Option<RangeGuard<'_>> {
        let queue = self.queue.lock();
        let is_free = !queue.is_blocked(u64::MAX, &bytes, Io::Read);
        is_free.then(|| self.request(queue, bytes, Io::Read))
    }

    pub(crate) fn read(&self, bytes: Range<u64>) -> RangeGuard<'_> {
        self.request(self.queue.lock(), bytes, Io::Read)
    }

    pub(crate) fn write(&self, bytes: Range<u64>) -> RangeGuard<'_> {
        self.writes_begun.fetch_add(1, SeqCst);
        self.request(self.queue.lock(), bytes, Io::Write)
    }

    fn request(
        &self,
        mut queue: MutexGuard<'_, RangeQueue>,
        bytes: Range<u64>,
        io: Io,
    ) -> RangeGuard<'_> {
        queue.last_ticket += 1;
        let ticket = queue.last_ticket;
        let wanted = bytes.clone();
        queue.requests.push(RangeRequest { ticket, bytes, io });
        let is_blocked = |queue: &mut RangeQueue| queue.is_blocked(ticket, &wanted, io);
        self.moved.wait_while(&mut queue, is_blocked);
        let locks = self;
        RangeGuard { locks, ticket, io }
    }
}

impl Drop for RangeGuard<'_> {
    fn drop(&mut self) {
        let Self { locks, ticket, io } = *self;
        locks.queue.lock().requests.retain(|it| it.ticket != ticket);
        locks.moved.notify_all();
        if io == Io::Write {
            locks.writes_ended.fetch_add(1, SeqCst);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_keeps_out_reads_of_its_own_bytes_and_advances_the_sequence() {
        let ranges = RangeLocks::default();
        let before = ranges.read_seq();
        assert!(ranges.is_unchanged_since(before));

        let write = ranges.write(10..20);
        assert!(ranges.read_seq().is_none());
        assert!(ranges.try_read(19..30).is_none());
        assert!(ranges.try_read(20..30).is_some());

        drop(write);
        assert!(ranges.try_read(0..30).is_some());
        assert!(!ranges.is_unchanged_since(before));
        assert!(ranges.is_unchanged_since(ranges.read_seq()));
    }
}
