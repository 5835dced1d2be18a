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
        self.modify_and_flush(&target.caller, &target.node, to, length, |writer| {
            // To the kernel, a length of zero would mean the rest of the source, which may have grown.
            match length {
                0 => Ok(()),
                _ => sys::clone_range((reader.as_fd(), from), (writer, to), length),
            }
        })
    }
}
