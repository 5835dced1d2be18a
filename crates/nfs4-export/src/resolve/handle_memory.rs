//! The kernel's handles of files that have been listed, which spare a system call when they are listed
//! again.
//!
//! A handle is given back only for a file with the same inode number, birth time and ctime. Both times
//! were behind the file clock while the remembered file still existed. A file that reuses its number is
//! born after that, and so has later times, however coarse the clock. If the clock is set back, both
//! would have to recur to the nanosecond. Setting a file's generation changes its ctime.

use crate::sys::{self, KernelHandle};
use parking_lot::Mutex;
use rustix::fs::Statx;
use std::sync::OnceLock;

/// 16 MiB at most, in blocks that are made when they are first needed.
const BLOCKS: usize = 256;
const BLOCK_LEN: usize = 1024;
/// The handles of btrfs take 20 bytes, and those of ext4 and XFS fewer.
const LONGEST_HANDLE: usize = 20;

pub(super) struct HandleMemory(Box<[OnceLock<Box<[Slot]>>]>);

/// A later file takes the place of an earlier one.
#[derive(Default)]
#[repr(align(64))]
struct Slot(Mutex<Remembered>);

#[derive(Clone, Copy, Default)]
pub(super) struct Remembered {
    file: (u64, u64),
    times: (u64, u64),
    kind: i32,
    /// Zero in an empty slot.
    len: u8,
    bytes: [u8; LONGEST_HANDLE],
}

impl Remembered {
    /// `status` is the present one of the inode number that this was recalled for.
    pub(super) fn handle_if_same(&self, status: &Statx) -> Option<KernelHandle> {
        let handle = || KernelHandle::new(self.kind, &self.bytes[..self.len.into()]);
        (times(status) == Some(self.times)).then(handle)
    }
}

fn times(status: &Statx) -> Option<(u64, u64)> {
    let born = sys::birth_time(status)?.as_nanoseconds();
    Some((born, sys::ctime(status)))
}

impl Default for HandleMemory {
    fn default() -> Self {
        Self((0..BLOCKS).map(|_| OnceLock::new()).collect())
    }
}

impl HandleMemory {
    /// Neighbouring inode numbers get neighbouring slots, so a directory's files seldom collide.
    fn place(file_system: u64, inode: u64) -> (usize, usize) {
        const SLOTS: u64 = (BLOCKS * BLOCK_LEN) as u64;
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        let start = (file_system ^ (inode / SLOTS)).wrapping_mul(GOLDEN_RATIO) >> 32;
        let index = (inode.wrapping_add(start) % SLOTS) as usize;
        (index / BLOCK_LEN, index % BLOCK_LEN)
    }

    pub(super) fn recall(&self, file_system: u64, inode: u64) -> Option<Remembered> {
        let (block, index) = Self::place(file_system, inode);
        let kept = *self.0[block].get()?[index].0.lock();
        (kept.len != 0 && kept.file == (file_system, inode)).then_some(kept)
    }

    /// `clock` is the file clock from before `handle` and `status` were read.
    pub(super) fn store(
        &self,
        file_system: u64,
        status: &Statx,
        handle: &KernelHandle,
        clock: u64,
    ) {
        let (len, mut bytes) = (handle.bytes().len(), [0; LONGEST_HANDLE]);
        let times = times(status).filter(|&(born, changed)| born.max(changed) < clock);
        let Some(times) = times.filter(|_| len <= LONGEST_HANDLE) else {
            return;
        };
        bytes[..len].copy_from_slice(handle.bytes());
        let (block, index) = Self::place(file_system, status.stx_ino);
        let block = self.0[block].get_or_init(|| (0..BLOCK_LEN).map(|_| Slot::default()).collect());
        *block[index].0.lock() = Remembered {
            file: (file_system, status.stx_ino),
            times,
            kind: handle.kind(),
            len: len as u8,
            bytes,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rustix::fs::StatxFlags;
    use std::os::fd::AsFd;

    #[test]
    fn a_file_that_could_share_its_times_with_a_successor_is_not_remembered() {
        let mut status = sys::status_of(tempfile::tempfile().unwrap().as_fd()).unwrap();
        status.stx_mask |= StatxFlags::BTIME.bits();
        status.stx_btime = status.stx_ctime;
        let (memory, handle) = (HandleMemory::default(), KernelHandle::new(1, b"kernelfh"));
        let recall = |file_system, status: &Statx| {
            let kept = memory.recall(file_system, status.stx_ino)?;
            kept.handle_if_same(status)
        };
        let tick = sys::ctime(&status);
        memory.store(1, &status, &handle, tick);
        assert!(recall(1, &status).is_none());

        memory.store(1, &status, &handle, tick + 1);
        assert!(recall(1, &status) == Some(handle));
        assert!(recall(2, &status).is_none());
        let (mut reborn, mut changed, mut unborn) = (status, status, status);
        reborn.stx_btime.tv_sec += 1;
        changed.stx_ctime.tv_sec += 1;
        unborn.stx_mask &= !StatxFlags::BTIME.bits();
        for other in [reborn, changed, unborn] {
            assert!(recall(1, &other).is_none());
        }
    }
}
