//! RENEW (RFC 7530 section 16.28).

use nfs4_state::ClientId;
use nfs4_wire::{RenewArgs, Status};

use super::{Compound, Outcome};

impl Compound<'_> {
    pub(crate) fn renew(&mut self, args: &RenewArgs) -> Outcome {
        let client = ClientId(args.client_id);
        // RFC 7530 section 16.28.5.
        if self.sender.gss().is_none()
            && self
                .state
                .clients()
                .callback(client)
                .is_some_and(|it| it.calls.uses_kerberos())
        {
            return Err(Status::ACCESS.into());
        }
        Ok(self.state.renew(client, self.now)?)
    }
}
