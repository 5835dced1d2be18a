//! RECLAIM_COMPLETE (RFC 8881 section 18.51).

use super::*;

impl<H: Host> StateManager<H> {
    /// RECLAIM_COMPLETE, for all file systems. The last one that is awaited ends the grace period.
    ///
    /// # Errors
    /// [`Error::CompleteAlready`].
    pub async fn reclaim_complete(&self, slot: &Slot<H>) -> Result<()> {
        self.recovery.grace.complete(&slot.client().reclaim)?;
        self.end_grace_if_due(slot.now).await;
        Ok(())
    }
}
