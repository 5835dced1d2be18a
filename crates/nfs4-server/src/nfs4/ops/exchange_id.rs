//! EXCHANGE_ID (RFC 8881 section 18.35).

use bytes::Bytes;
use nfs4_wire::flags::exchange_id::*;

use super::setclientid::client_owner;
use super::*;

/// The flags that a client may set in `eia_flags`.
const CLIENT_FLAGS: u32 =
    SUPP_MOVED_REFER | SUPP_MOVED_MIGR | BIND_PRINC_STATEID | MASK_PNFS | UPD_CONFIRMED_REC_A;

const PROTECTED_OPERATIONS: Bitmap = Bitmap::of(&[
    OpCode::BIND_CONN_TO_SESSION.0,
    OpCode::EXCHANGE_ID.0,
    OpCode::CREATE_SESSION.0,
    OpCode::DESTROY_SESSION.0,
    OpCode::DESTROY_CLIENTID.0,
]);

impl Compound<'_> {
    pub(crate) fn exchange_id(&mut self, args: &ExchangeIdArgs) -> Outcome {
        let newer_flags = if self.minor() >= 2 { SUPP_FENCE_OPS } else { 0 };
        let unknown_flags = args.flags & !(CLIENT_FLAGS | newer_flags);
        require(unknown_flags == 0, Status::INVAL)?;
        let wants_protection = match args.state_protect {
            StateProtectArgs::None => false,
            StateProtectArgs::MachineCredential(_) => true,
            StateProtectArgs::Ssv(_) => return Err(Status::ENCR_ALG_UNSUPP.into()),
        };
        if wants_protection {
            // SP4_MACH_CRED needs RPCSEC_GSS with integrity (RFC 8881 section 18.35.3).
            require(self.sender.machine_principal().is_some(), Status::INVAL)?;
        }
        let update = args.flags & UPD_CONFIRMED_REC_A != 0;
        let (owner, principal) = (client_owner(&args.client), self.sender.principal()?);
        let sender = self.sender.credentials(&principal);
        let exchanged = self.state.exchange_id(owner, sender, update, self.now)?;
        let is_protected = self.state.protect(exchanged.client, wants_protection);
        let state_protect = match is_protected && wants_protection {
            true => StateProtectResult::MachineCredential(StateProtectOps {
                must_enforce: PROTECTED_OPERATIONS,
                must_allow: Bitmap::EMPTY,
            }),
            false => StateProtectResult::None,
        };
        let server = Bytes::copy_from_slice(&self.service.settings.server_id);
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
}
