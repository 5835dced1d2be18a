//! Reading without a copy: the page cache's own pages go into a pipe, and from there to a socket.
//!
//! The pages can change until the client has them, so this is only for files that no client writes.

use crate::error::Result;
use crate::fs::{Descriptor, Node};
use crate::instruments::run_hook;
use crossbeam_queue::ArrayQueue;
use rustix::io::Errno;
use rustix::pipe::{self, PipeFlags, SpliceFlags};
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};

/// Each takes two descriptors. While all are in use, reads are copied.
const MAX_PIPES: usize = 32;
/// The most that the kernel gives a process without privileges, by default.
const PIPE_BYTES: usize = 1 << 20;
/// Readers or file systems that fall into one bucket share a count, which at worst costs a copy.
const BUCKETS: usize = 1021;

struct Pipe {
    exit: OwnedFd,
    entry: OwnedFd,
}

pub(crate) struct Pipes {
    empty: ArrayQueue<Pipe>,
    made: AtomicUsize,
    /// A reader that leaves its replies unread keeps its pipes, and so does a disk that has stalled.
    by_reader: [AtomicU8; BUCKETS],
    being_filled_by_file_system: [AtomicU8; BUCKETS],
}

fn count_of(counts: &[AtomicU8; BUCKETS], holder: u64) -> &AtomicU8 {
    &counts[(holder % BUCKETS as u64) as usize]
}

impl Pipes {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self {
            empty: ArrayQueue::new(MAX_PIPES),
            made: AtomicUsize::new(0),
            by_reader: [const { AtomicU8::new(0) }; BUCKETS],
            being_filled_by_file_system: [const { AtomicU8::new(0) }; BUCKETS],
        })
    }

    /// No reader or file system gets more than three quarters of the pipes that the others leave.
    fn has_one_for(&self, held: &AtomicU8) -> bool {
        let in_use = self.made.load(Relaxed).saturating_sub(self.empty.len());
        usize::from(held.load(Relaxed)) < 3 * MAX_PIPES.saturating_sub(in_use)
    }

    fn take(&self) -> Option<Pipe> {
        self.empty.pop().or_else(|| {
            let count_one = |made| (made < MAX_PIPES).then_some(made + 1);
            self.made.fetch_update(Relaxed, Relaxed, count_one).ok()?;
            let Ok((exit, entry)) = pipe::pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)
            else {
                self.made.fetch_sub(1, Relaxed);
                return None;
            };
            // A failure here would only repeat, so the pipe stays counted and is not tried again.
            pipe::fcntl_setpipe_size(&entry, PIPE_BYTES).ok()?;
            Some(Pipe { exit, entry })
        })
    }

    /// Fills a pipe with the bytes of a file of `size` bytes, unless `reader` has had its share of pipes.
    pub(crate) fn fill(
        self: &Arc<Self>,
        reader: u64,
        node: &Node,
        file: &Descriptor,
        offset: u64,
        count: usize,
        size: u64,
    ) -> Result<Option<Spliced>> {
        let filling = count_of(&self.being_filled_by_file_system, node.fs().index().into());
        let unsent = count_of(&self.by_reader, reader);
        let is_within_share = self.has_one_for(filling) && self.has_one_for(unsent);
        let Some(pipe) = is_within_share.then(|| self.take()).flatten() else {
            return Ok(None);
        };
        unsent.fetch_add(1, Relaxed);
        let mut spliced = Spliced {
            pipe: None,
            pool: Arc::clone(self),
            reader,
            left: 0,
            eof: false,
        };
        let entry = &spliced.pipe.insert(pipe).entry;
        let mut position = offset;
        let mut fill = || -> Result<()> {
            run_hook!(node.fs(), Read { file: node.key() })?;
            while spliced.left < count {
                let (from, wanted) = (Some(&mut position), count - spliced.left);
                match pipe::splice(file, from, entry, None, wanted, SpliceFlags::NONBLOCK) {
                    // The file has shrunk, the pipe is full, or the file system cannot splice.
                    Ok(0) | Err(Errno::AGAIN | Errno::INVAL) => break,
                    moved => spliced.left += moved?,
                }
            }
            Ok(())
        };
        filling.fetch_add(1, Relaxed);
        let filled = fill();
        filling.fetch_sub(1, Relaxed);
        filled?;
        spliced.eof = position >= size;
        Ok((spliced.left > 0).then_some(spliced))
    }
}

/// Bytes of a file that wait in a pipe.
pub struct Spliced {
    pipe: Option<Pipe>,
    pool: Arc<Pipes>,
    reader: u64,
    left: usize,
    /// Whether the bytes reach the end of the file.
    pub eof: bool,
}

impl Spliced {
    pub fn remaining(&self) -> usize {
        self.left
    }

    /// Moves as many bytes as fit to a non-blocking socket, and returns their number.
    pub fn send(&mut self, socket: BorrowedFd<'_>) -> io::Result<usize> {
        let exit = &self.pipe.as_ref().ok_or(io::ErrorKind::BrokenPipe)?.exit;
        let sent = pipe::splice(exit, None, socket, None, self.left, SpliceFlags::NONBLOCK)?;
        self.left -= sent;
        Ok(sent)
    }
}

impl Drop for Spliced {
    fn drop(&mut self) {
        count_of(&self.pool.by_reader, self.reader).fetch_sub(1, Relaxed);
        let reusable = self.pipe.take().filter(|_| self.left == 0);
        if reusable.is_none_or(|pipe| self.pool.empty.push(pipe).is_err()) {
            self.pool.made.fetch_sub(1, Relaxed);
        }
    }
}
