//! SETCLIENTID_CONFIRM (RFC 7530 section 16.34).

use nfs4_state::Verifier;

use super::*;

impl Compound<'_> {
    pub(crate) fn setclientid_confirm(&mut self, args: &SetClientIdConfirmArgs) -> Outcome {
        let (client, confirm) = (ClientId(args.client_id), Verifier(args.confirm));
        let (state, workers) = (self.state, self.service.backend.workers());
        state.setclientid_confirm(client, confirm, &self.sender.principal()?, self.now)?;
        if let Some(channel) = state.clients().callback(client)
            && state.config().max_delegations > 0
        {
            channel.calls.probe(workers.network());
        }
        Ok(())
    }
}
