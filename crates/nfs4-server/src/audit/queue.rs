//! The lines that wait for the writer. Each thread has its own buffer, whose lock it shares only
//! with the writer. One counter orders the lines, and bounds their memory.

use std::io::Write;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::SystemTime;

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use thread_local::ThreadLocal;

use super::Line;

const MAX_BYTES: u64 = 16 << 20;
/// How much memory a recycled buffer keeps, for its text and for its lines.
const KEPT_BYTES: usize = 256 << 10;
const KEPT_LINES: usize = 2048;
/// The length of a line's start, which holds the time.
const START_BYTES: usize = 37;

#[derive(Default)]
pub(super) struct Queue {
    buffers: ThreadLocal<CachePadded<Mutex<Buffer>>>,
    /// What the writer exchanges for the buffers, so that threads seldom allocate.
    spares: Mutex<Vec<Buffer>>,
    /// The bytes of all lines so far, and so the position of the next.
    end: CachePadded<AtomicU64>,
    /// The position up to which all is written.
    written: AtomicU64,
    /// The lines that the writer has taken, and not yet written.
    taken_lines: AtomicU64,
    lost: AtomicU64,
    is_writer_idle: AtomicBool,
}

#[derive(Default)]
struct Buffer {
    text: Vec<u8>,
    lines: Vec<QueuedLine>,
}

struct QueuedLine {
    position: u64,
    time: SystemTime,
    length: usize,
}

/// All the lines before `end` that were not taken earlier, in order.
#[derive(Default)]
pub(super) struct Batch {
    pub(super) text: Vec<u8>,
    pub(super) end: u64,
}

impl Queue {
    /// Returns false if `is_valid` has withdrawn the line.
    pub(super) fn push(
        &self,
        fill: impl FnOnce(&mut Line<'_>),
        is_valid: impl FnOnce() -> bool,
    ) -> bool {
        let mut buffer = self.buffers.get_or_default().lock();
        let start = buffer.text.len();
        fill(&mut Line(&mut buffer.text));
        let length = buffer.text.len() - start;
        // Under the lock, so that the writer finds every line before the end that it has read.
        let position = self.end.fetch_add((START_BYTES + length) as u64, SeqCst);
        if position.saturating_sub(self.written.load(SeqCst)) >= MAX_BYTES {
            buffer.text.truncate(start);
            self.lost.fetch_add(1, SeqCst);
            return true;
        }
        if !is_valid() {
            buffer.text.truncate(start);
            return false;
        }
        buffer.lines.push(QueuedLine {
            position,
            time: SystemTime::now(),
            length,
        });
        true
    }

    pub(super) fn take(&self) -> Batch {
        let end = self.end.load(SeqCst);
        let mut taken = self.spares.lock();
        for (index, buffer) in self.buffers.iter().enumerate() {
            if index == taken.len() {
                taken.push(Buffer::default());
            }
            buffer.lock().take_before(end, &mut taken[index]);
        }
        let mut lines: Vec<_> = taken.iter().flat_map(Buffer::lines).collect();
        self.taken_lines.store(lines.len() as u64, SeqCst);
        // A stable sort merges the runs that are sorted already.
        lines.sort_by_key(|(line, _)| line.position);
        let mut batch = Batch::default();
        let bytes = lines.iter().map(|(line, _)| START_BYTES + line.length + 2);
        batch.text.reserve(bytes.sum());
        for (line, fields) in lines {
            batch.add(line.time, fields);
        }
        taken.iter_mut().for_each(Buffer::recycle);
        Batch { end, ..batch }
    }

    pub(super) fn note_written(&self, batch: &Batch) {
        self.taken_lines.store(0, SeqCst);
        self.written.store(batch.end, SeqCst);
    }

    pub(super) fn note_partly_written(&self, lines: u64) {
        let left = self.taken_lines.load(SeqCst).saturating_sub(lines);
        self.taken_lines.store(left, SeqCst);
    }

    pub(super) fn unwritten_bytes(&self) -> u64 {
        let written = self.written.load(SeqCst);
        self.end.load(SeqCst) - written
    }

    pub(super) fn lost(&self) -> u64 {
        self.lost.load(SeqCst)
    }

    pub(super) fn count_unwritten_as_lost(&self) {
        let queued: usize = self.buffers.iter().map(|it| it.lock().lines.len()).sum();
        let unwritten = queued as u64 + self.taken_lines.load(SeqCst);
        self.lost.fetch_add(unwritten, SeqCst);
    }

    /// After setting it, the writer must look for lines once more.
    pub(super) fn set_writer_idle(&self, is_idle: bool) {
        self.is_writer_idle.store(is_idle, SeqCst);
    }

    /// True for only one caller each time the writer has become idle.
    pub(super) fn must_wake_writer(&self) -> bool {
        self.is_writer_idle.load(SeqCst) && self.is_writer_idle.swap(false, SeqCst)
    }
}

impl Buffer {
    /// Leaves the lines before `end` in `spare`, which is empty, and goes on in its memory.
    fn take_before(&mut self, end: u64, spare: &mut Self) {
        let count = self.lines.partition_point(|it| it.position < end);
        if count == 0 {
            return;
        }
        spare.lines.extend(self.lines.drain(count..));
        let later_bytes: usize = spare.lines.iter().map(|it| it.length).sum();
        let taken_bytes = self.text.len() - later_bytes;
        spare.text.extend(self.text.drain(taken_bytes..));
        std::mem::swap(self, spare);
    }

    fn recycle(&mut self) {
        self.text.clear();
        self.text.shrink_to(KEPT_BYTES);
        self.lines.clear();
        self.lines.shrink_to(KEPT_LINES);
    }

    fn lines(&self) -> impl Iterator<Item = (&QueuedLine, &[u8])> {
        self.lines.iter().scan(0, |start, line| {
            let fields = &self.text[*start..][..line.length];
            *start += line.length;
            Some((line, fields))
        })
    }
}

impl Batch {
    pub(super) fn add(&mut self, time: SystemTime, fields: &[u8]) {
        // The library panics on an earlier time.
        let time = humantime::format_rfc3339_micros(time.max(SystemTime::UNIX_EPOCH));
        let _ = write!(self.text, "{{\"time\":\"{time}\"");
        self.text.extend_from_slice(fields);
        self.text.extend_from_slice(b"}\n");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The threads take turns, and so each line depends on one in another buffer.
    #[test]
    fn lines_leave_in_the_order_in_which_they_came() {
        const LINES: u32 = 20_000;
        let (queue, next) = (Queue::default(), Mutex::new(0));
        let mut text = Vec::new();
        std::thread::scope(|scope| {
            let push_some = || {
                for _ in 0..LINES / 4 {
                    assert!(!queue.push(|line| line.word("n", "withdrawn"), || false));
                    let mut next = next.lock();
                    assert!(queue.push(|line| line.number("n", *next), || true));
                    *next += 1;
                }
            };
            let threads = [(); 4].map(|()| scope.spawn(push_some));
            while !threads.iter().all(|it| it.is_finished()) || queue.unwritten_bytes() != 0 {
                let batch = queue.take();
                text.extend_from_slice(&batch.text);
                queue.note_written(&batch);
            }
        });
        let number = |line: &str| line.split_once("\"n\":")?.1.strip_suffix('}')?.parse().ok();
        let numbers = str::from_utf8(&text).unwrap().lines().map(number);
        assert!(numbers.eq((0..LINES).map(Some)));
    }
}
