//! GET_DIR_DELEGATION (RFC 8881 section 18.39).

use super::*;
use crate::delegation::{Offer, Withheld};
use crate::file::{Delegation, LastUse};
use crate::sync::OnceLock;

impl<H: Host> StateManager<H> {
    /// Offers a delegation of a directory, without notifications. Another client's
    /// [change](Self::begin_attribute_change) recalls it, and the holder's own does not.
    ///
    /// It cannot be reclaimed (RFC 8881 section 10.9.5), so the client's record does not list it.
    ///
    /// # Errors
    /// Why there is none. A client that holds one already gets [`Withheld::Contention`].
    pub fn offer_directory_delegation<'a>(
        &'a self,
        slot: &'a Slot<H>,
        directory: FileKey,
        handle: &H::Handle,
        by: OpenedBy,
    ) -> Result<Offer<'a, H>, Withheld> {
        let (client, now) = (slot.client(), Requester::from(slot).now());
        self.check_new_delegation(slot.into(), client, directory)?;
        let directory = self.files.join(directory);
        let mut users = Users::default();
        users.add(by, Modes::READ);
        let delegation = Delegation {
            client: client.id,
            serial: client.stateids.new_delegation_serial(),
            kind: LockKind::Read,
            is_directory: true,
            file: Arc::clone(&directory),
            handle: handle.clone(),
            directory: None,
            last_use: LastUse::new(now),
            users,
            granted_by: Some(slot.result()),
            attachment: OnceLock::new(),
        };
        (self.delegations).enter_offer(client, delegation, false, now, || true)
    }
}
