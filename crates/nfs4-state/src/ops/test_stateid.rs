//! TEST_STATEID (RFC 8881 section 18.48).

use crate::manager::StateManager;
use crate::session::Slot;
use crate::types::{Host, Result, StateId};

impl<H: Host> StateManager<H> {
    /// TEST_STATEID, for one stateid.
    ///
    /// # Errors
    /// [`BadStateId`](crate::Error::BadStateId), [`OldStateId`](crate::Error::OldStateId) or
    /// [`DelegRevoked`](crate::Error::DelegRevoked).
    pub fn test_stateid(&self, slot: &Slot<H>, stateid: StateId) -> Result<()> {
        let client = slot.client();
        (client.stateids.get(stateid)?).check(stateid, client.uses_sessions())
    }
}
