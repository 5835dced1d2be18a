//! Telling from the page cache whether a call will need the disk.

use super::{kernel_version, raw::cachestat};
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::LazyLock;

/// From Linux 6.12 a read with `RWF_NOWAIT` starts readahead, which waits for the file's extents to
/// be read and for room in the device's queue.
static NOWAIT_READS_AHEAD: LazyLock<bool> = LazyLock::new(|| kernel_version() >= (6, 12));

/// Further than the kernel reads ahead.
const BEYOND_READAHEAD: u64 = 64 << 20;
/// `cachestat` takes time for each page.
const LONGEST_SCAN: u64 = 1 << 20;
const SHORT_TAIL: u64 = 64 << 10;

/// Whether reading `bytes` of a file of `size` bytes with `RWF_NOWAIT` can start I/O.
pub(crate) fn read_may_start_io(file: BorrowedFd<'_>, bytes: Range<u64>, size: u64) -> bool {
    if !*NOWAIT_READS_AHEAD {
        return false;
    }
    if size.saturating_sub(bytes.end) <= SHORT_TAIL {
        return !is_cached(file, bytes.start..size);
    }
    // A cached page starts the next readahead while a file is being read in.
    let ahead = bytes.end.saturating_add(BEYOND_READAHEAD).min(size);
    !(is_cached(file, ahead - 1..ahead) && is_cached(file, bytes))
}

/// Whether a file is known to have no page that has yet to reach the disk.
pub(crate) fn is_clean(file: BorrowedFd<'_>, size: u64) -> bool {
    size <= LONGEST_SCAN
        && cachestat(file, 0..size).is_ok_and(|it| it.dirty == 0 && it.writeback == 0)
}

fn is_cached(file: BorrowedFd<'_>, bytes: Range<u64>) -> bool {
    let page = rustix::param::page_size() as u64;
    let pages = bytes.end.div_ceil(page) - bytes.start / page;
    cachestat(file, bytes).is_ok_and(|it| it.cached == pages)
}
