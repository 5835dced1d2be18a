//! RECLAIM_COMPLETE (RFC 8881 section 18.51).

use nfs4_wire::{ReclaimCompleteArgs, Status};

use super::{Compound, Outcome};

impl Compound<'_> {
    pub(crate) async fn reclaim_complete(&mut self, args: &ReclaimCompleteArgs) -> Outcome {
        if args.one_fs {
            // `one_fs` concerns a migrated file system, and this server has none.
            return match self.current()?.absent() {
                Some(_) => Err(Status::MOVED.into()),
                None => Ok(()),
            };
        }
        Ok(self.state.reclaim_complete(self.sequencing.slot()?).await?)
    }
}
