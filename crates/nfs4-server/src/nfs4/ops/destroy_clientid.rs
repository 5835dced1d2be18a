//! DESTROY_CLIENTID (RFC 8881 section 18.50).

use super::*;

impl Compound<'_> {
    pub(crate) async fn destroy_clientid(&mut self, args: &DestroyClientIdArgs) -> Outcome {
        let client = ClientId(args.client_id);
        let machine = self.sender.machine_principal();
        let destroyed = self.state.destroy_clientid(client, machine.as_ref());
        Ok(destroyed.await?)
    }
}
