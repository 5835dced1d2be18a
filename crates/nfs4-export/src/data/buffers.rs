//! Buffers for file data, reused so that their pages need not be faulted in again.

use crate::sys;
use crossbeam_queue::ArrayQueue;
use std::os::fd::BorrowedFd;
use std::sync::LazyLock;

/// Below this size the allocator reuses memory well enough.
const SMALLEST_CLASS: usize = 64 << 10;
/// Powers of two, up to 1 MiB.
const CLASSES: usize = 5;
/// With this many, the pool holds about 31 MiB at most.
const SPARES_PER_CLASS: usize = 16;
/// Data starts at the same place in a cache line as it does in the page cache. AMD's processors copy
/// five times slower if the target is 1 to 31 bytes further into its page than the source, and a
/// large allocation starts 16 bytes into a page.
const CACHE_LINE: usize = 64;

static SPARES: LazyLock<[ArrayQueue<Vec<u8>>; CLASSES]> =
    LazyLock::new(|| std::array::from_fn(|_| ArrayQueue::new(SPARES_PER_CLASS)));

fn spares_for(count: usize) -> Option<&'static ArrayQueue<Vec<u8>>> {
    SPARES.get((count.next_power_of_two() / SMALLEST_CLASS).checked_ilog2()? as usize)
}

/// Goes back to the pool when it, or the last of the `Bytes` made from it, is dropped.
pub(crate) struct Buffer {
    memory: Vec<u8>,
    /// The bytes of `memory` before the data.
    padding: usize,
    offset: u64,
    count: usize,
}

impl Buffer {
    /// An empty buffer for `count` bytes of a file, from `offset` on.
    pub(crate) fn for_range(offset: u64, count: usize) -> Self {
        let allocate = |count| Vec::<u8>::with_capacity(count + CACHE_LINE);
        let mut memory = match spares_for(count) {
            Some(spares) => (spares.pop()).unwrap_or_else(|| allocate(count.next_power_of_two())),
            None => allocate(count),
        };
        let padding = (offset as usize).wrapping_sub(memory.as_ptr().addr()) % CACHE_LINE;
        memory.resize(padding, 0);
        Self {
            memory,
            padding,
            offset,
            count,
        }
    }

    pub(crate) fn is_full(&self) -> bool {
        self.as_ref().len() == self.count
    }

    /// Reads more of the range with one system call, and returns how many bytes.
    pub(crate) fn read_from(
        &mut self,
        file: BorrowedFd<'_>,
        cached_only: bool,
    ) -> rustix::io::Result<usize> {
        let done = self.as_ref().len();
        let (left, at) = (self.count - done, self.offset + done as u64);
        sys::read_appending(file, &mut self.memory, left, at, cached_only)
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.memory[self.padding..]
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Some(spares) = spares_for(self.count) {
            self.memory.clear();
            let _ = spares.push(std::mem::take(&mut self.memory));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::Write;
    use std::os::fd::AsFd;

    #[test]
    fn data_lies_in_a_cache_line_as_it_does_in_the_file() {
        let bytes: Vec<u8> = (0..2 << 20).map(|it| (it % 251) as u8).collect();
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&bytes).unwrap();
        for offset in [0, 1, 16, 63, 4096] {
            for count in [1, 8 << 10, SMALLEST_CLASS, SMALLEST_CLASS + 1, 1 << 20] {
                let mut buffer = Buffer::for_range(offset as u64, count);
                assert_eq!(buffer.read_from(file.as_fd(), false), Ok(count));
                let data = buffer.as_ref();
                assert!(buffer.is_full() && data == &bytes[offset..][..count]);
                assert_eq!(data.as_ptr().addr() % CACHE_LINE, offset % CACHE_LINE);
            }
        }
    }
}
