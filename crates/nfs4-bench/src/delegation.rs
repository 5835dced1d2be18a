//! Asking for a delegation with OPEN, and checking the answer.

use anyhow::{Result, bail, ensure};
use nfs4_client::Client;
use nfs4_wire::flags::{open_result, share_access};
use nfs4_wire::{Delegation, FileHandle, OpenResult, OpenWantBit, StateId, attr};

use crate::retry::retry;

/// The flag that asks for a delegation in place of an open stateid (RFC 9754), or 0 if the server
/// does not offer that. Linux finds out in the same way.
pub(crate) async fn in_place_of_open(client: &Client, directory: &FileHandle) -> Result<u32> {
    let supported = retry!(client.getattr(directory, &[attr::SUPPORTED_ATTRS]))?.supported_attrs;
    if !supported.is_some_and(|it| it.contains(attr::OPEN_ARGUMENTS)) {
        return Ok(0);
    }
    let arguments = retry!(client.getattr(directory, &[attr::OPEN_ARGUMENTS]))?.open_arguments;
    let bit = OpenWantBit::OPEN_XOR_DELEGATION.0;
    match arguments.is_some_and(|it| it.share_access_want.contains(bit)) {
        true => Ok(share_access::WANT_OPEN_XOR_DELEGATION),
        false => Ok(0),
    }
}

/// The stateids that an OPEN has yielded: at least one.
pub(crate) struct Granted {
    pub open: Option<StateId>,
    pub delegation: Option<StateId>,
}

impl Granted {
    /// Checks the result against the `share_access` that was sent.
    pub(crate) fn check(result: &OpenResult, access: u32) -> Result<Self> {
        let is_write = access & share_access::WRITE != 0;
        match (&result.delegation, is_write) {
            (Delegation::None | Delegation::NoneExt(_), _) => {}
            (Delegation::Read(_), false) | (Delegation::Write(_), true) => {}
            (other, _) => bail!("an OPEN with the access {access:#x} is given {other:?}"),
        }
        let delegation = result.delegation.stateid();
        let has_open = result.flags & open_result::NO_OPEN_STATEID == 0;
        let was_optional = access & share_access::WANT_OPEN_XOR_DELEGATION != 0;
        ensure!(
            has_open || was_optional && delegation.is_some(),
            "OPEN withholds its stateid"
        );
        Ok(Self {
            open: has_open.then_some(result.stateid),
            delegation,
        })
    }
}
