//! Which of a file's pages have been written and are not known to be on the disk.
//!
//! A page is *fresh* until it is queued for writeback, as part of a *piece*. Pieces leave the queue in
//! order, one by one as writeback proceeds, or all at once when a sync ends.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

const PAGE: u64 = 4096;
/// The pages of one bitmap.
const GROUP: u64 = u64::BITS as u64;
/// Writeback is started for this many pieces, so that the disk has work while the first is awaited.
const PIECES_IN_FLIGHT: usize = 4;

#[derive(Default)]
pub(crate) struct Unwritten {
    /// A bitmap for each group that has fresh pages.
    fresh: BTreeMap<u64, u64>,
    queue: VecDeque<Piece>,
    /// Both fresh and queued. A page that is written again while it is queued counts twice.
    bytes: u64,
    /// How many pieces have ever left the queue.
    ended: u64,
    /// How many pieces at the front of the queue are being written back.
    started: usize,
    /// Whether a job has been submitted that will call `next_step`.
    has_job: bool,
}

struct Piece {
    range: Range<u64>,
    /// The range can also have pages that were not written.
    bytes: u64,
}

/// Stands for all the pieces before some place in the queue.
#[derive(Clone, Copy)]
pub(crate) struct PiecesBefore(u64);

/// What to do to write back the first piece.
pub(crate) struct WritebackStep {
    pub(crate) start: Vec<Range<u64>>,
    pub(crate) wait_for: Range<u64>,
    pub(crate) covers: PiecesBefore,
}

impl Unwritten {
    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Notes a write, and returns the bytes of those of its pages that were not fresh already.
    pub(crate) fn add(&mut self, written: Range<u64>) -> u64 {
        let (mut page, end) = (written.start / PAGE, written.end.div_ceil(PAGE));
        let mut added = 0;
        while page < end {
            let count = (end - page).min(GROUP - page % GROUP);
            let pages = u64::MAX >> (GROUP - count) << (page % GROUP);
            let group = self.fresh.entry(page / GROUP).or_default();
            added += u64::from((pages & !*group).count_ones()) * PAGE;
            *group |= pages;
            page += count;
        }
        self.bytes += added;
        added
    }

    /// Queues the fresh pages, in pieces of about `piece_bytes`.
    pub(crate) fn queue_fresh(&mut self, piece_bytes: u64) -> PiecesBefore {
        let older = self.queue.len();
        for (group, pages) in std::mem::take(&mut self.fresh) {
            let offset_of = |page: u32| (group * GROUP + u64::from(page)) * PAGE;
            let start = offset_of(pages.trailing_zeros());
            let end = offset_of(u64::BITS - pages.leading_zeros()).min(i64::MAX as u64);
            let bytes = u64::from(pages.count_ones()) * PAGE;
            match self.queue.range_mut(older..).next_back() {
                Some(last) if last.bytes < piece_bytes => {
                    last.range.end = end;
                    last.bytes += bytes;
                }
                _ => self.queue.push_back(Piece {
                    range: start..end,
                    bytes,
                }),
            }
        }
        PiecesBefore(self.ended + self.queue.len() as u64)
    }

    /// Returns whether the caller must submit the job.
    pub(crate) fn claim_job(&mut self) -> bool {
        !std::mem::replace(&mut self.has_job, true)
    }

    /// For a job that leaves the queue to a sync, which it must start afterwards.
    pub(crate) fn abandon_job(&mut self) {
        self.has_job = false;
    }

    /// With `None` the job is over.
    pub(crate) fn next_step(&mut self) -> Option<WritebackStep> {
        self.has_job = !self.queue.is_empty();
        let wait_for = self.queue.front()?.range.clone();
        let in_flight = self.queue.len().min(PIECES_IN_FLIGHT);
        let unstarted = std::mem::replace(&mut self.started, in_flight)..in_flight;
        let start = self.queue.range(unstarted).map(|it| it.range.clone());
        Some(WritebackStep {
            start: start.collect(),
            wait_for,
            covers: PiecesBefore(self.ended + 1),
        })
    }

    /// Removes those of the pieces that are still queued, and returns their bytes.
    pub(crate) fn end(&mut self, pieces: PiecesBefore) -> u64 {
        let count = pieces.0.saturating_sub(self.ended) as usize;
        let bytes = self.queue.drain(..count).map(|it| it.bytes).sum();
        self.ended += count as u64;
        self.started = self.started.saturating_sub(count);
        self.bytes -= bytes;
        bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PIECE: u64 = GROUP * PAGE;

    #[test]
    fn a_page_counts_once_until_it_is_queued() {
        let mut file = Unwritten::default();
        assert_eq!(file.add(PAGE - 1..PAGE + 1), 2 * PAGE);
        assert_eq!(file.add(0..3 * PIECE + 1), 3 * PIECE - PAGE);
        assert_eq!(file.add(5..2 * PIECE), 0);
        let queued = file.queue_fresh(PIECE);
        assert_eq!(file.add(0..1), PAGE);
        assert_eq!(file.end(queued), 3 * PIECE + PAGE);
        assert_eq!(file.bytes(), PAGE);
    }

    #[test]
    fn scattered_pages_share_a_piece_up_to_the_largest_offset() {
        let (mut file, largest) = (Unwritten::default(), i64::MAX as u64);
        file.add(largest - 1..largest);
        file.add(3 * PAGE..4 * PAGE);
        file.queue_fresh(PIECE);
        let step = file.next_step().unwrap();
        assert_eq!(step.wait_for, 3 * PAGE..largest);
        assert_eq!(file.end(step.covers), 2 * PAGE);
    }

    #[test]
    fn each_piece_is_started_ahead_and_ends_once_though_a_sync_overtakes_it() {
        let piece = |number: u64| number * PIECE..(number + 1) * PIECE;
        let mut file = Unwritten::default();
        file.add(0..6 * PIECE);
        let sync = file.queue_fresh(PIECE);
        file.add(piece(9));
        file.queue_fresh(PIECE);
        assert!(file.claim_job() && !file.claim_job());

        let first = file.next_step().unwrap();
        assert_eq!(first.start, [0, 1, 2, 3].map(piece));
        assert_eq!(file.end(first.covers), PIECE);
        let second = file.next_step().unwrap();
        assert_eq!((second.start, second.wait_for), (vec![piece(4)], piece(1)));
        assert_eq!((file.end(sync), file.end(second.covers)), (5 * PIECE, 0));

        let last = file.next_step().unwrap();
        assert_eq!((last.start, last.wait_for), (vec![piece(9)], piece(9)));
        assert_eq!(file.end(last.covers), PIECE);
        assert!(file.next_step().is_none() && file.claim_job());
    }
}
