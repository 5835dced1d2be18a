//! The principal that a client ID belongs to.

use nfs4_export::NotAdmitted;
use nfs4_export::policy::Refusal;
use nfs4_gss::Service;
use nfs4_state::{Credentials, Principal};
use nfs4_wire::rpc::AuthFlavor;

use super::Sender;
use crate::request::Outcome;
use crate::rpc::Authenticated;

impl Sender<'_> {
    /// The sender, for the state manager. `principal` comes from [`Self::principal`].
    pub(crate) fn credentials<'p>(&self, principal: &'p Principal) -> Credentials<'p> {
        Credentials {
            principal,
            address: Some(self.peer.address.ip().to_canonical()),
            has_integrity: self.machine_principal().is_some(),
        }
    }

    /// The Kerberos principal, if the request has integrity or privacy, as SP4_MACH_CRED requires.
    pub(crate) fn machine_principal(&self) -> Option<Principal> {
        let gss = self.gss?;
        (gss.service() != Service::Authentication).then(|| kerberos_principal(gss))
    }

    /// The principal that owns a client ID. An address that no export admits is refused. A port,
    /// flavour or transport that no export admits makes a different principal, which therefore
    /// cannot end a real client's state.
    pub(crate) fn principal(&self) -> Outcome<Principal> {
        let is_admitted = match self.exports.admit_to_any(&self.peer) {
            Err(refusal @ (Refusal::Address(_) | Refusal::Undecided)) => {
                return Err(self.refuse(NotAdmitted::Refused(refusal)));
            }
            admitted => admitted.is_ok(),
        };
        if let Some(gss) = self.gss {
            return Ok(kerberos_principal(gss));
        }
        let uid = self.claimed_uid().unwrap_or(0);
        let words = [is_admitted.into(), self.credential.flavor().0, uid];
        Ok(Principal::new(words.map(u32::to_be_bytes).as_flattened()))
    }
}

/// The principal is stored in the client's record, so it has the same three leading words as any
/// other.
fn kerberos_principal(gss: &Authenticated) -> Principal {
    let words = [1, AuthFlavor::GSS.0, 0].map(u32::to_be_bytes);
    Principal::new(&[words.as_flattened(), gss.context.principal.as_bytes()].concat())
}
