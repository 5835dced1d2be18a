//! Internal to nfs4d: RPCSEC_GSS (RFC 2203) over Kerberos, for both ends of a call.
//!
//! Without the feature `kerberos`, creating a context fails with an error that says so.

mod initiator;
#[cfg_attr(feature = "kerberos", path = "kerberos.rs")]
#[cfg_attr(not(feature = "kerberos"), path = "absent.rs")]
mod mechanism;
mod message;
mod window;

pub use initiator::{Initiator, PendingContext};
pub use mechanism::{Acceptor, Context};
pub use message::{
    Control, GssCredential, InitResult, Mechanism, Service, protect, unprotect, verifier,
};
pub use window::{Seen, Window};

/// The body of the object identifier 1.2.840.113554.1.2.2.
pub const KERBEROS_OID: &[u8] = b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02";

/// A sequence number from this one on ends its context.
pub const MAX_SEQUENCE: u32 = 1 << 31;

/// Why the GSSAPI library refused a call, or why a peer's message is invalid.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl From<nfs4_wire::DecodeError> for Error {
    fn from(error: nfs4_wire::DecodeError) -> Self {
        Self(error.to_string())
    }
}

/// A context that an authenticated client has established.
pub struct Accepted {
    pub context: Context,
    /// The token to send to the client.
    pub token: Vec<u8>,
    pub principal: String,
    /// The user that the library maps the principal to.
    pub local_name: Option<String>,
    /// The server's principal that the client has a ticket for.
    pub server_principal: String,
    pub lifetime: std::time::Duration,
}
