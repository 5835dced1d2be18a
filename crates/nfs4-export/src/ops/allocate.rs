//! ALLOCATE and DEALLOCATE.

use super::{Exports, Stability};
use crate::credentials::ExportCaller;
use crate::durability::Flush;
use crate::error::Result;
use crate::fs::Node;
use crate::threads::MayWait;
use rustix::fs::{self, FallocateFlags};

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
        self.fallocate(caller, node, (offset, length), FallocateFlags::empty())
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
        self.fallocate(caller, node, (offset, length), flags)
    }

    fn fallocate(
        &self,
        caller: &ExportCaller,
        node: &Node,
        (offset, length): (u64, u64),
        flags: FallocateFlags,
    ) -> Result<Flush> {
        let stability = Stability::of_export(caller);
        let written = self.modify(caller, node, (offset, length), stability, |file| {
            fs::fallocate(file, flags, offset, length)?;
            Ok(0)
        })?;
        Ok(written.flush)
    }
}
