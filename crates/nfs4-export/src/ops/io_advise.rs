//! IO_ADVISE.

use super::*;
use std::num::NonZero;

/// Advice about a range. Advice about access patterns would affect all who share the descriptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Advice {
    WillNeed,
    DontNeed,
}

impl Exports {
    /// Passes advice on to the kernel. A length of zero reaches to the end of the file.
    pub fn advise(
        &self,
        caller: &ExportCaller,
        node: &Node,
        offset: u64,
        length: u64,
        advice: Advice,
        may_wait: MayWait,
    ) -> Result<()> {
        may_wait.check();
        node.require_regular()?;
        let status = self.status_for_reader(caller, node, may_wait.into())?;
        let left = status.stx_size.saturating_sub(offset);
        if left == 0 {
            return Ok(());
        }
        let advice = match advice {
            Advice::WillNeed => fs::Advice::WillNeed,
            Advice::DontNeed => fs::Advice::DontNeed,
        };
        let (file, length) = (self.cache.reader(node)?, NonZero::new(length.min(left)));
        Ok(fs::fadvise(file, offset, length, advice)?)
    }
}
