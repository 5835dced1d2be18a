//! CLONE.

use super::*;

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
        let reader = self.cache.reader(&source.node)?;
        let (from, to) = (source.offset, target.offset);
        // The kernel too takes zero for the rest of the source. With its length in place of that, it would
        // refuse a source whose size has changed meanwhile, and XFS one whose last block ends at 2^63.
        let reach = match (count, length) {
            (0, 1..) => i64::MAX as u64 - to,
            _ => length,
        };
        self.modify_and_flush(
            &target.caller,
            &target.node,
            to,
            reach,
            |writer| match length {
                0 => Ok(()),
                _ => sys::clone_range((reader.as_fd(), from), (writer, to), count),
            },
        )
    }
}
