//! RELEASE_LOCKOWNER, by which a 4.0 client frees its lock stateids (RFC 7530 section 16.37).

use super::*;
use crate::stateid::OwnerKind;

impl<H: Host> StateManager<H> {
    /// RELEASE_LOCKOWNER. An owner that is not known is no error.
    ///
    /// # Errors
    /// [`Error::LocksHeld`], [`Error::StaleClientId`], [`Error::Expired`] or [`Error::WouldBlock`].
    pub async fn release_lock_owner(
        &self,
        requester: Requester<'_, H>,
        owner: &LockOwner,
    ) -> Result<()> {
        let client = self.clients.pin(owner.client, requester.now())?;
        let stateids = &client.stateids;
        stateids.if_admin_revoked(|all| all.forget_locks_of_owner(&owner.name));
        let Some(owner) = stateids.find_owner(OwnerKind::Lock, &owner.name) else {
            return Ok(());
        };
        // While this is held, the owner can take no lock.
        let owner = AsyncGuard::acquire(owner).await;
        let most = (!requester.may_block()).then_some(crate::lock::BATCH);
        let serials = (owner.locks(most.unwrap_or(usize::MAX))).ok_or(Error::WouldBlock)?;
        let locks = Vec::from_iter(serials.iter().filter_map(|&it| stateids.lock_by_serial(it)));
        if locks.iter().any(|lock| lock.holds_ranges()) {
            return Err(Error::LocksHeld);
        }
        (locks.iter()).try_for_each(|lock| stateids.free_lock(lock, &self.locks))?;
        stateids.remove_owner_if_unused(&owner);
        Ok(())
    }
}
