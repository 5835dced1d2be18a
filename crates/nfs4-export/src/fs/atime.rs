//! Whether a read will update a file's atime. That waits for the journal, even with `RWF_NOWAIT`.

use crate::sys::{self, Timestamp};
use rustix::fs::{self, StatVfsMountFlags, Statx};
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// With `relatime`, an atime is updated after a day. This is a little less.
const RELATIME_SECONDS: i64 = 24 * 3600 - 60;

const STRICT: u64 = 0;
const RELATIVE: u64 = 1;
const NEVER: u64 = 2;

/// The atime option of one descriptor's mount, in the low two bits, as of a generation of the mount table.
#[derive(Default)]
pub(crate) struct AtimeOption(AtomicU64);

impl AtimeOption {
    /// Reads the mount's option. `statfs` can wait for the disk.
    pub(crate) fn learn(&self, file: BorrowedFd<'_>, generation: u64) {
        if self.get(generation).is_none()
            && let Ok(mount) = fs::fstatvfs(file)
        {
            let never = StatVfsMountFlags::NOATIME | StatVfsMountFlags::RDONLY;
            let option = match mount.f_flag {
                flags if flags.intersects(never) => NEVER,
                flags if flags.contains(StatVfsMountFlags::RELATIME) => RELATIVE,
                _ => STRICT,
            };
            self.0.store(generation << 2 | option, Relaxed);
        }
    }

    pub(crate) fn may_update(&self, status: &Statx, generation: u64) -> bool {
        match self.get(generation) {
            Some(NEVER) => false,
            Some(RELATIVE) => {
                let atime = Timestamp::of(status.stx_atime);
                atime <= Timestamp::of(status.stx_mtime).max(Timestamp::of(status.stx_ctime))
                    || sys::now().seconds.saturating_sub(atime.seconds) >= RELATIME_SECONDS
            }
            _ => true,
        }
    }

    fn get(&self, generation: u64) -> Option<u64> {
        let known = self.0.load(Relaxed);
        (known >> 2 == generation).then_some(known & 3)
    }
}
