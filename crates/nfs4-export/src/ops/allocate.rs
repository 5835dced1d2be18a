//! ALLOCATE and DEALLOCATE.

use super::*;
use rustix::fs::FallocateFlags;

impl Exports {
    /// Reserves blocks, and extends the file if they lie beyond its end.
    pub fn allocate(
        &self,
        caller: &ExportCaller,
        node: &Node,
        offset: u64,
        length: u64,
        may_wait: MayWait,
    ) -> Result<Flush> {
        may_wait.check();
        self.modify_and_flush(caller, node, offset, length, |file| {
            fs::fallocate(file, FallocateFlags::empty(), offset, length)
        })
    }

    /// Makes bytes read as zeros and frees their blocks. The size stays.
    pub fn deallocate(
        &self,
        caller: &ExportCaller,
        node: &Node,
        offset: u64,
        length: u64,
        may_wait: MayWait,
    ) -> Result<Flush> {
        may_wait.check();
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        self.modify_and_flush(caller, node, offset, length, |file| {
            fs::fallocate(file, flags, offset, length)
        })
    }
}
