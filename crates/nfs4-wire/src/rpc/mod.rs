//! The headers of ONC RPC calls and replies (RFC 5531).

mod auth;
mod call;
mod reply;

pub use auth::{AuthFlavor, AuthStatus, AuthSys, Credential, OpaqueAuth};
pub use call::{CallError, CallHeader};
pub use reply::{Rejection, ReplyHeader};

/// The only version of the RPC protocol.
pub const RPC_VERSION: u32 = 2;

const CALL: u32 = 0;
const REPLY: u32 = 1;

/// The xid of `record` if it is a reply. A connection with a backchannel carries both kinds.
pub fn reply_xid(record: &[u8]) -> Option<u32> {
    let (xid, rest) = record.split_first_chunk()?;
    rest.starts_with(&REPLY.to_be_bytes())
        .then_some(u32::from_be_bytes(*xid))
}
