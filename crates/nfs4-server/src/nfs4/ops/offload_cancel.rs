//! OFFLOAD_CANCEL (RFC 7862 section 15.8).

use nfs4_wire::OffloadCancelArgs;

use super::{Compound, Outcome};

impl Compound<'_> {
    /// Nothing more is written once this has answered.
    pub(crate) async fn offload_cancel(&mut self, args: OffloadCancelArgs) -> Outcome {
        let offload = self.find_offload(args.stateid)?;
        self.service.copies.cancel(&offload).await;
        Ok(())
    }
}
