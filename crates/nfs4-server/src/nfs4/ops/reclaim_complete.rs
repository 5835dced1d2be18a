//! RECLAIM_COMPLETE (RFC 8881 section 18.51).

use nfs4_wire::{ReclaimCompleteArgs, Status};

use super::{Compound, Outcome};

impl Compound<'_> {
    pub(crate) async fn reclaim_complete(&mut self, args: &ReclaimCompleteArgs) -> Outcome {
        if args.one_fs {
            // This concerns a file system that has migrated, and none does.
            return match self.current()?.absent() {
                Some(_) => Err(Status::MOVED.into()),
                None => Ok(()),
            };
        }
        Ok(self.state.reclaim_complete(self.sequencing.slot()?).await?)
    }
}
