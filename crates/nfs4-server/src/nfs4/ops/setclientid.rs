//! SETCLIENTID (RFC 7530 section 16.33).

use nfs4_state::{ClientOwner, SetClientId, Verifier};
use nfs4_wire::{FailureDetail, SetClientIdArgs, SetClientIdResult, Status};

use super::{Compound, Outcome};
use crate::callbacks::{BackChannel, Kerberos};
use crate::request::Failure;
use crate::state::ClientChannel;

/// Longer than any network identifier or universal address.
const ADDRESS_BYTES: usize = 128;

impl Compound<'_> {
    pub(crate) fn setclientid(&mut self, args: &SetClientIdArgs) -> Outcome {
        let address = &args.callback_address;
        if address.netid.len().max(address.address.len()) > ADDRESS_BYTES {
            return Err(Status::INVAL.into());
        }
        let peer = self.connection.peer;
        let gss = self.sender.gss();
        let kerberos = gss.map(|gss| Kerberos::for_client(gss, &self.service.kdc_calls));
        let channel = ClientChannel {
            peer,
            calls: BackChannel::for_address(peer.ip(), args, kerberos),
        };
        let (owner, principal) = (client_owner(&args.client), self.sender.principal()?);
        match self.state.setclientid(
            owner,
            self.sender.credentials(&principal),
            channel,
            self.now,
        ) {
            SetClientId::Proposed { client, confirm } => {
                self.reply.put(&SetClientIdResult {
                    client_id: client.0,
                    confirm: confirm.0,
                });
                Ok(())
            }
            SetClientId::InUse(theirs) => Err(Failure::from(Status::CLID_INUSE)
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
