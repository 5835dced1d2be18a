//! DESTROY_CLIENTID (RFC 8881 section 18.50).

use nfs4_state::ClientId;
use nfs4_wire::DestroyClientIdArgs;

use super::{Compound, Outcome};

impl Compound<'_> {
    pub(crate) async fn destroy_clientid(&mut self, args: &DestroyClientIdArgs) -> Outcome {
        let client = ClientId(args.client_id);
        let machine = self.sender.machine_principal();
        Ok(self
            .state
            .destroy_clientid(client, machine.as_ref())
            .await?)
    }
}
