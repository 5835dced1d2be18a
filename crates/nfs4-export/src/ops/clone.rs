//! CLONE.

use super::{CopyEnd, Exports, Stability};
use crate::durability::Flush;
use crate::error::Result;
use crate::sys;
use crate::threads::MayWait;
use std::os::fd::AsFd;

impl Exports {
    /// Makes the target share the source's blocks. `count` is as for [`Self::copy_length`].
    pub fn clone_range(
        &self,
        source: &CopyEnd,
        target: &CopyEnd,
        count: u64,
        may_wait: MayWait,
    ) -> Result<Flush> {
        may_wait.check();
        let length = self.copy_length(source, target, count, may_wait)?;
        let reader = self.cache.descriptor(&source.node, false)?;
        let (bytes, stability) = (
            (target.offset, length),
            Stability::of_export(&target.caller),
        );
        let written = self.modify(&target.caller, &target.node, bytes, stability, |writer| {
            // To the kernel, a length of zero would mean the rest of the source, which may have grown.
            if length != 0 {
                sys::clone_range(
                    (reader.as_fd(), source.offset),
                    (writer, target.offset),
                    length,
                )?;
            }
            Ok(0)
        })?;
        Ok(written.flush)
    }
}
