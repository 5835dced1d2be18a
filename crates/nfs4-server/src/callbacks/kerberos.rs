//! Calling a 4.0 client under RPCSEC_GSS. The client and server principals of its SETCLIENTID swap
//! roles (RFC 7530 section 3.3.3).

use std::sync::Arc;

use nfs4_gss::{Initiator, PendingContext, Service};
use nfs4_wire::callback::CbCompoundArgs;
use nfs4_wire::{Encode, Reader};
use tokio::sync::Mutex;

use super::CallbackError;
use super::address::AddressChannel;
use crate::rpc::Authenticated;
use crate::runtime::workers::BlockingCalls;
use crate::runtime::{Escaped, limited};

pub(crate) struct Kerberos {
    server: String,
    client: String,
    service: Service,
    kdc_calls: BlockingCalls,
    initiator: Mutex<Option<Arc<Initiator>>>,
}

impl Kerberos {
    pub(crate) fn for_client(gss: &Authenticated, kdc_calls: &BlockingCalls) -> Self {
        Self {
            server: gss.context.server_principal.clone(),
            client: gss.context.principal.clone(),
            service: gss.service(),
            kdc_calls: kdc_calls.clone(),
            initiator: Mutex::default(),
        }
    }

    pub(super) async fn call(
        &self,
        channel: &AddressChannel,
        compound: Option<&CbCompoundArgs>,
    ) -> Result<Reader, CallbackError> {
        let arguments = compound.map(Encode::to_bytes).unwrap_or_default();
        // Twice, because the context may have expired.
        for _ in 0..2 {
            let (initiator, mut sent) = (self.initiator(channel).await?, None);
            let record = |xid| {
                let (record, credential) = initiator
                    .call(channel.program.header(xid, compound), arguments.clone())
                    .ok()?;
                sent = Some(credential);
                Some(record)
            };
            let reply = channel.round_trip(record).await?;
            match sent.map(|sent| initiator.results(&sent, reply)) {
                Some(Ok(results)) => return Ok(results),
                _ => *self.initiator.lock().await = None,
            }
        }
        Err(CallbackError::Down)
    }

    async fn initiator(&self, channel: &AddressChannel) -> Result<Arc<Initiator>, CallbackError> {
        let mut kept = self.initiator.lock().await;
        if let Some(initiator) = &*kept {
            return Ok(Arc::clone(initiator));
        }
        let explain = |cause: nfs4_gss::Error| {
            let client = Escaped(self.client.as_bytes());
            limited!(
                info,
                "cannot call {client} back, so it gets no delegations: {}",
                Escaped(cause.to_string().as_bytes())
            );
            CallbackError::Down
        };
        let (server, client, service) = (self.server.clone(), self.client.clone(), self.service);
        let proposing = self
            .kdc_calls
            .run(move || PendingContext::new(&server, &client, service));
        let proposal = proposing
            .await
            .map_err(|_| CallbackError::Down)?
            .map_err(explain)?;
        let reply = channel
            .round_trip(|xid| Some(proposal.call(channel.program.header(xid, None))))
            .await?;
        Ok(Arc::clone(kept.insert(
            proposal.accepted(reply).map(Arc::new).map_err(explain)?,
        )))
    }
}
