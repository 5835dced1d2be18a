//! OFFLOAD_CANCEL (RFC 7862 section 15.8).

use super::*;

impl Compound<'_> {
    pub(crate) async fn offload_cancel(&mut self, args: OffloadCancelArgs) -> Outcome {
        let offload = self.find_offload(args.stateid)?;
        self.service.copies.cancel(&offload).await;
        Ok(())
    }
}
