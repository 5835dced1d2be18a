//! OFFLOAD_STATUS (RFC 7862 section 15.9).

use std::sync::Arc;

use super::*;
use crate::nfs4::copies::Offload;

impl Compound<'_> {
    pub(crate) fn offload_status(&mut self, args: &OffloadStatusArgs) -> Outcome {
        let progress = self.find_offload(args.stateid)?.progress();
        self.reply.put(&progress);
        Ok(())
    }

    pub(super) fn find_offload(&self, stateid: StateId) -> Outcome<Arc<Offload>> {
        self.current()?;
        let client = self.sequencing.slot()?.client_id();
        // The file is not compared: Linux cancels with the source's handle as well as the target's.
        let found = self.service.copies.find(client, stateid);
        Ok(found.ok_or(Status::BAD_STATEID)?)
    }
}
