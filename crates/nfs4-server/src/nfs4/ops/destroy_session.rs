//! DESTROY_SESSION (RFC 8881 section 18.37).

use super::*;

impl Compound<'_> {
    pub(crate) fn destroy_session(&mut self, args: &DestroySessionArgs) -> Outcome {
        let session = SessionId(args.session_id);
        let own = self.sequencing.try_slot().map(|slot| slot.result().session);
        let is_last = self.operations.next_opcode().is_none();
        require(own != Some(session) || is_last, Status::NOT_ONLY_OP)?;
        let (state, machine) = (self.state, self.sender.machine_principal());
        Ok(state.destroy_session(session, self.connection_id(), machine.as_ref())?)
    }
}
