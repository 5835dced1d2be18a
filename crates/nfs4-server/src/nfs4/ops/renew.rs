//! RENEW (RFC 7530 section 16.28).

use super::*;

impl Compound<'_> {
    pub(crate) fn renew(&mut self, args: &RenewArgs) -> Outcome {
        let client = ClientId(args.client_id);
        // RFC 7530 section 16.28.5.
        if self.sender.gss().is_none()
            && let Some(channel) = self.state.clients().callback(client)
        {
            require(!channel.calls.uses_kerberos(), Status::ACCESS)?;
        }
        Ok(self.state.renew(client, self.now)?)
    }
}
