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
                let header = channel.program.header(xid, compound);
                let (record, credential) = initiator.call(header, arguments.clone()).ok()?;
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
            limited!(
                info,
                "cannot call {} back, so it gets no delegations: {}",
                Escaped(self.client.as_bytes()),
                Escaped(cause.to_string().as_bytes())
            );
            CallbackError::Down
        };
        let (server, client, service) = (self.server.clone(), self.client.clone(), self.service);
        let propose = move || PendingContext::new(&server, &client, service);
        let proposed = self.kdc_calls.run(propose).await;
        let pending = proposed.or(Err(CallbackError::Down))?.map_err(explain)?;
        let record = |xid| Some(pending.call(channel.program.header(xid, None)));
        let reply = channel.round_trip(record).await?;
        let initiator = pending.accepted(reply).map_err(explain)?;
        Ok(Arc::clone(kept.insert(Arc::new(initiator))))
    }
}
