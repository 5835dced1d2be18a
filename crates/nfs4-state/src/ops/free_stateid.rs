//! FREE_STATEID (RFC 8881 section 18.38).

use super::*;

impl<H: Host> StateManager<H> {
    /// FREE_STATEID, which ends a revoked stateid, or a lock stateid that holds no locks.
    ///
    /// # Errors
    /// [`Error::BadStateId`], [`Error::OldStateId`], or [`Error::LocksHeld`] for any other stateid.
    pub fn free_stateid(&self, slot: &Slot<H>, stateid: StateId) -> Result<()> {
        let client = slot.client();
        let state = match client.stateids.get(stateid) {
            Err(Error::DelegRevoked) => return client.stateids.acknowledge_revocation(stateid),
            Err(Error::AdminRevoked) => {
                let (_, serial) = stateid.parse()?;
                client.stateids.if_admin_revoked(|all| all.forget(serial));
                client.return_to_record();
                return Ok(());
            }
            found => found?,
        };
        state.check(stateid, client.uses_sessions())?;
        match state {
            State::Lock(lock) => client.stateids.free_lock(&lock, &self.locks),
            State::Open(_) | State::Delegation(_) => Err(Error::LocksHeld),
        }
    }
}
