//! DESTROY_SESSION (RFC 8881 section 18.37).

use nfs4_state::SessionId;
use nfs4_wire::{DestroySessionArgs, Status};

use super::{Compound, Outcome};

impl Compound<'_> {
    pub(crate) fn destroy_session(&mut self, args: &DestroySessionArgs) -> Outcome {
        let session = SessionId(args.session_id);
        let is_own = self
            .sequencing
            .try_slot()
            .is_some_and(|slot| slot.result().session == session);
        if is_own && self.operations.next_opcode().is_some() {
            return Err(Status::NOT_ONLY_OP.into());
        }
        let machine = self.sender.machine_principal();
        Ok(self
            .state
            .destroy_session(session, self.connection_id(), machine.as_ref())?)
    }
}
