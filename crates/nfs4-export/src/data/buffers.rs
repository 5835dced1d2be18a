//! Buffers for file data, reused so that their pages need not be faulted in again.

use crossbeam_queue::ArrayQueue;
use std::sync::LazyLock;

/// Below this size the allocator reuses memory well enough.
const SMALLEST_CLASS: usize = 64 << 10;
/// Powers of two, up to 1 MiB.
const CLASSES: usize = 5;
/// With this many, the pool holds at most 31 MiB.
const SPARES_PER_CLASS: usize = 16;

static SPARES: LazyLock<[ArrayQueue<Vec<u8>>; CLASSES]> =
    LazyLock::new(|| std::array::from_fn(|_| ArrayQueue::new(SPARES_PER_CLASS)));

fn spares_for(capacity: usize) -> Option<&'static ArrayQueue<Vec<u8>>> {
    SPARES.get((capacity.next_power_of_two() / SMALLEST_CLASS).checked_ilog2()? as usize)
}

/// Goes back to the pool when it, or the last of the `Bytes` made from it, is dropped.
pub(crate) struct Buffer(pub(crate) Vec<u8>);

impl Buffer {
    pub(crate) fn with_capacity(capacity: usize) -> Self {
        let Some(spares) = spares_for(capacity) else {
            return Self(Vec::with_capacity(capacity));
        };
        let allocate = || Vec::with_capacity(capacity.next_power_of_two());
        Self(spares.pop().unwrap_or_else(allocate))
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Some(spares) = spares_for(self.0.capacity()) {
            self.0.clear();
            let _ = spares.push(std::mem::take(&mut self.0));
        }
    }
}
