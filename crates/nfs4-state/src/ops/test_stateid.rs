//! TEST_STATEID (RFC 8881 section 18.48).

use super::*;

impl<H: Host> StateManager<H> {
    /// TEST_STATEID, for one stateid.
    ///
    /// # Errors
    /// [`Error::BadStateId`], [`Error::OldStateId`] or [`Error::DelegRevoked`].
    pub fn test_stateid(&self, slot: &Slot<H>, stateid: StateId) -> Result<()> {
        let client = slot.client();
        let state = client.stateids.get(stateid)?;
        state.check(stateid, client.uses_sessions()).map(drop)
    }
}
