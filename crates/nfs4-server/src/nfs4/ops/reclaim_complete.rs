//! RECLAIM_COMPLETE (RFC 8881 section 18.51).

use super::*;

impl Compound<'_> {
    pub(crate) async fn reclaim_complete(&mut self, args: &ReclaimCompleteArgs) -> Outcome {
        if args.one_fs {
            // `one_fs` concerns a migrated file system, and this server has none.
            return Ok(require(self.current()?.absent().is_none(), Status::MOVED)?);
        }
        Ok(self.state.reclaim_complete(self.sequencing.slot()?).await?)
    }
}
