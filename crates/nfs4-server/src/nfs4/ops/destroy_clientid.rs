//! DESTROY_CLIENTID (RFC 8881 section 18.50).

use nfs4_state::ClientId;
use nfs4_wire::DestroyClientIdArgs;

use super::{Compound, Outcome};

impl Compound<'_> {
    pub(crate) async fn destroy_clientid(&mut self, args: &DestroyClientIdArgs) -> Outcome {
        let client = ClientId(args.client_id);
        self.state
            .check_client_protection(client, self.sender.machine_principal().as_ref())?;
        Ok(self.state.destroy_clientid_durably(client).await?)
    }
}
