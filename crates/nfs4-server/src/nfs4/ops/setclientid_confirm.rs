//! SETCLIENTID_CONFIRM (RFC 7530 section 16.34).

use nfs4_state::{ClientId, Verifier};
use nfs4_wire::SetClientIdConfirmArgs;

use super::{Compound, Outcome};

impl Compound<'_> {
    pub(crate) fn setclientid_confirm(&mut self, args: &SetClientIdConfirmArgs) -> Outcome {
        let (client, confirm) = (ClientId(args.client_id), Verifier(args.confirm));
        self.state
            .setclientid_confirm(client, confirm, &self.sender.principal()?, self.now)?;
        if let Some(channel) = self
            .state
            .clients()
            .callback(client)
            .filter(|_| self.state.config().max_delegations > 0)
        {
            channel
                .calls
                .probe(self.service.backend.workers().network());
        }
        Ok(())
    }
}
