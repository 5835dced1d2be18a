//! How a client introduces itself, stays known and leaves.

use std::net::IpAddr;

use bytes::Bytes;
use nfs4_export::NotAdmitted;
use nfs4_export::table::Refusal;
use nfs4_gss::Service;
use nfs4_state::{ClientId, ClientOwner, Principal, SetClientId, Verifier};
use nfs4_wire::flags::exchange_id::*;
use nfs4_wire::rpc::{AuthFlavor, Credential};
use nfs4_wire::{
    Bitmap, DestroyClientIdArgs, ExchangeIdArgs, ExchangeIdResult, FailureDetail, OpCode,
    ReclaimCompleteArgs, RenewArgs, ServerOwner, SetClientIdArgs, SetClientIdConfirmArgs,
    SetClientIdResult, StateProtectArgs, StateProtectOps, StateProtectResult, Status,
};

use crate::callbacks::BackChannel;
use crate::nfs4::compound::Compound;
use crate::request::{Failure, Outcome};
use crate::rpc::Authenticated;
use crate::state::host::ClientChannel;

/// What a client may set in `eia_flags`.
const CLIENT_FLAGS: u32 =
    SUPP_MOVED_REFER | SUPP_MOVED_MIGR | BIND_PRINC_STATEID | MASK_PNFS | UPD_CONFIRMED_REC_A;

const PROTECTED_OPERATIONS: Bitmap = Bitmap::of(&[
    OpCode::BIND_CONN_TO_SESSION.0,
    OpCode::EXCHANGE_ID.0,
    OpCode::CREATE_SESSION.0,
    OpCode::DESTROY_SESSION.0,
    OpCode::DESTROY_CLIENTID.0,
]);

/// Longer than any network identifier or universal address.
const ADDRESS_BYTES: usize = 128;

impl Compound<'_> {
    pub(crate) fn setclientid(&mut self, args: &SetClientIdArgs) -> Outcome {
        let address = &args.callback_address;
        if address.netid.len().max(address.address.len()) > ADDRESS_BYTES {
            return Err(Status::INVAL.into());
        }
        let peer = self.task.owner.peer;
        let gss = (self.sender.gss.as_ref()).map(|it| (it, &self.service.kdc_calls));
        let channel = ClientChannel {
            peer,
            calls: BackChannel::for_address(peer.ip(), args, gss),
        };
        let (owner, principal) = (client_owner(&args.client), self.principal()?);
        match self
            .state
            .setclientid_from(self.address(), owner, &principal, channel, self.now)
        {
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

    pub(crate) fn setclientid_confirm(&mut self, args: &SetClientIdConfirmArgs) -> Outcome {
        let (client, confirm) = (ClientId(args.client_id), Verifier(args.confirm));
        self.state
            .setclientid_confirm(client, confirm, &self.principal()?, self.now)?;
        if let Some(channel) = self
            .state
            .callback(client)
            .filter(|_| self.state.config().max_delegations > 0)
        {
            channel.calls.probe(&self.service.runtime);
        }
        Ok(())
    }

    pub(crate) fn renew(&mut self, args: &RenewArgs) -> Outcome {
        let client = ClientId(args.client_id);
        // RFC 7530 section 16.28.5.
        if self.sender.gss.is_none()
            && self
                .state
                .callback(client)
                .is_some_and(|it| it.calls.uses_kerberos())
        {
            return Err(Status::ACCESS.into());
        }
        Ok(self.state.renew(client, self.now)?)
    }

    pub(crate) fn exchange_id(&mut self, args: &ExchangeIdArgs) -> Outcome {
        let newer_flags = if self.minor() >= 2 { SUPP_FENCE_OPS } else { 0 };
        if args.flags & !(CLIENT_FLAGS | newer_flags) != 0 {
            return Err(Status::INVAL.into());
        }
        match args.state_protect {
            StateProtectArgs::None => {}
            StateProtectArgs::MachineCredential(_) if self.machine_principal().is_some() => {}
            // It needs RPCSEC_GSS with integrity (RFC 8881 section 18.35.3).
            StateProtectArgs::MachineCredential(_) => return Err(Status::INVAL.into()),
            StateProtectArgs::Ssv(_) => return Err(Status::ENCR_ALG_UNSUPP.into()),
        }
        let update = args.flags & UPD_CONFIRMED_REC_A != 0;
        let (owner, principal) = (client_owner(&args.client), self.principal()?);
        // A refusal must not have replaced an unconfirmed record.
        self.state
            .check_name_protection(owner.name, &principal, self.machine_principal().as_ref())
            .map_err(|_| Status::PERM)?;
        let exchanged =
            self.state
                .exchange_id_from(self.address(), owner, &principal, update, self.now)?;
        self.state
            .check_client_protection(exchanged.client, self.machine_principal().as_ref())
            .map_err(|_| Status::PERM)?;
        let wants_protection = matches!(args.state_protect, StateProtectArgs::MachineCredential(_));
        let state_protect =
            if self.state.protect(exchanged.client, wants_protection) && wants_protection {
                StateProtectResult::MachineCredential(StateProtectOps {
                    must_enforce: PROTECTED_OPERATIONS,
                    must_allow: Bitmap::EMPTY,
                })
            } else {
                StateProtectResult::None
            };
        let server = Bytes::copy_from_slice(&self.service.identity.server_id);
        self.reply.put(&ExchangeIdResult {
            client_id: exchanged.client.0,
            sequence_id: exchanged.sequence,
            // A reload may bring referrals at any time.
            flags: USE_NON_PNFS
                | SUPP_MOVED_REFER
                | if exchanged.confirmed { CONFIRMED_R } else { 0 },
            state_protect,
            server_owner: ServerOwner {
                minor_id: 0,
                major_id: server.clone(),
            },
            server_scope: server,
            implementation: None,
        });
        Ok(())
    }

    pub(crate) async fn destroy_clientid(&mut self, args: &DestroyClientIdArgs) -> Outcome {
        let client = ClientId(args.client_id);
        self.state
            .check_client_protection(client, self.machine_principal().as_ref())?;
        Ok(self.state.destroy_clientid_durably(client).await?)
    }

    pub(crate) async fn reclaim_complete(&mut self, args: &ReclaimCompleteArgs) -> Outcome {
        if args.one_fs {
            // This concerns a file system that has migrated, and none does.
            return match self.current()?.absent() {
                Some(_) => Err(Status::MOVED.into()),
                None => Ok(()),
            };
        }
        Ok(self.state.reclaim_complete(self.slot()?).await?)
    }

    /// Whose share of the limits on clients a new one counts against.
    fn address(&self) -> Option<IpAddr> {
        Some(self.sender.peer.address.ip().to_canonical())
    }

    /// The sender, if nobody can have altered its request.
    pub(super) fn machine_principal(&self) -> Option<Principal> {
        self.sender
            .gss
            .as_ref()
            .filter(|gss| gss.service() != Service::Authentication)
            .map(kerberos_principal)
    }

    /// Who is asking. An address that no export admits gets no client record at all, and a port,
    /// flavour or transport that none admits is another principal, so that it cannot end a real client's state.
    pub(super) fn principal(&self) -> Outcome<Principal> {
        let is_admitted = match self.exports.admit_to_any(&self.sender.peer) {
            Err(refusal @ (Refusal::Address(_) | Refusal::Undecided)) => {
                return Err(self.refuse(NotAdmitted::Refused(refusal)));
            }
            admitted => admitted.is_ok(),
        };
        if let Some(gss) = &self.sender.gss {
            return Ok(kerberos_principal(gss));
        }
        let uid = match &self.call.credential {
            Credential::Sys(sys) => sys.uid,
            _ => 0,
        };
        let words = [is_admitted.into(), self.call.credential.flavor().0, uid];
        Ok(Principal::new(words.map(u32::to_be_bytes).as_flattened()))
    }
}

fn client_owner(owner: &nfs4_wire::ClientOwner) -> ClientOwner<'_> {
    ClientOwner {
        name: &owner.id,
        verifier: Verifier(owner.verifier),
    }
}

/// It is stored in the client's record, in the shape of any other principal.
fn kerberos_principal(gss: &Authenticated) -> Principal {
    let words = [1, AuthFlavor::GSS.0, 0].map(u32::to_be_bytes);
    Principal::new(&[words.as_flattened(), gss.context.principal.as_bytes()].concat())
}
