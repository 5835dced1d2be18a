//! SETCLIENTID (RFC 7530 section 16.33).

use nfs4_state::{ClientOwner, Verifier};

use super::*;
use crate::callbacks::{BackChannel, Kerberos};

/// Longer than any network identifier or universal address.
const ADDRESS_BYTES: usize = 128;

impl Compound<'_> {
    pub(crate) fn setclientid(&mut self, args: &SetClientIdArgs) -> Outcome {
        let address = &args.callback_address;
        let longest = address.netid.len().max(address.address.len());
        require(longest <= ADDRESS_BYTES, Status::INVAL)?;
        let peer = self.connection.peer;
        let gss = self.sender.gss();
        let kerberos = gss.map(|gss| Kerberos::for_client(gss, &self.service.kdc_calls));
        let calls = BackChannel::for_address(peer.ip(), args, kerberos);
        let channel = ClientChannel { peer, calls };
        let (owner, principal) = (client_owner(&args.client), self.sender.principal()?);
        let sender = self.sender.credentials(&principal);
        match self.state.setclientid(owner, sender, channel, self.now) {
            Ok((client, confirm)) => {
                self.reply.put(&SetClientIdResult {
                    client_id: client.0,
                    confirm: confirm.0,
                });
                Ok(())
            }
            Err(theirs) => Err(Failure::from(Status::CLID_INUSE)
                .with_detail(FailureDetail::ClientUsing(theirs.calls.address()))),
        }
    }
}

pub(super) fn client_owner(owner: &nfs4_wire::ClientOwner) -> ClientOwner<'_> {
    ClientOwner {
        name: &owner.id,
        verifier: Verifier(owner.verifier),
    }
}
