//! Kerberos through the system's GSSAPI library. Making a context may wait for a disk or the KDC.

use bytes::Bytes;
use libgssapi::context::{ClientCtx, CtxFlags, SecurityContext, ServerCtx};
use libgssapi::credential::{Cred, CredUsage};
use libgssapi::name::Name;
use libgssapi::oid::{GSS_MECH_KRB5, GSS_NT_HOSTBASED_SERVICE, GSS_NT_KRB5_PRINCIPAL, OidSet};
use parking_lot::Mutex;

use crate::initiator::Finish;
use crate::{Accepted, Error, Mechanism};

impl From<libgssapi::error::Error> for Error {
    fn from(error: libgssapi::error::Error) -> Self {
        let text = error.to_string();
        Self(text.split_whitespace().collect::<Vec<_>>().join(" "))
    }
}

fn credentials(name: &Name, usage: CredUsage) -> Result<Cred, Error> {
    let mechanisms = OidSet::singleton(GSS_MECH_KRB5)?;
    Ok(Cred::acquire(Some(name), None, usage, Some(&mechanisms))?)
}

/// A service name without a host matches every `nfs/` principal.
fn nfs_keys() -> Result<Cred, Error> {
    let name = Name::new(b"nfs", Some(GSS_NT_HOSTBASED_SERVICE))?;
    credentials(&name, CredUsage::Accept)
}

fn principal(name: &str) -> Result<Name, Error> {
    Ok(Name::new(name.as_bytes(), Some(GSS_NT_KRB5_PRINCIPAL))?)
}

fn text(bytes: &[u8]) -> Result<String, Error> {
    String::from_utf8(bytes.into()).map_err(|_| Error("a name is not UTF-8".into()))
}

/// Accepts tickets for any `nfs/` principal in the keytab, which it reads each time.
pub struct Acceptor(());

impl Acceptor {
    /// Fails unless the keytab has a key for an `nfs/` principal.
    pub fn new() -> Result<Self, Error> {
        nfs_keys().map(|_| Self(()))
    }

    pub fn accept(&self, token: &[u8]) -> Result<Accepted, Error> {
        let mut context = ServerCtx::new(Some(nfs_keys()?));
        let token = context
            .step(token, None)?
            .map_or_else(Vec::new, |token| token.to_vec());
        if !context.is_complete() {
            return Err(Error("the client wants more than one round".into()));
        }
        let client = context.source_name()?;
        Ok(Accepted {
            token,
            principal: text(&client.display_name()?)?,
            local_name: client
                .local_name(Some(GSS_MECH_KRB5))
                .ok()
                .and_then(|name| text(&name).ok()),
            server_principal: text(&context.target_name()?.display_name()?)?,
            lifetime: context.lifetime()?,
            context: Context(Mutex::new(Box::new(context))),
        })
    }
}

pub struct Context(Mutex<Box<dyn SecurityContext + Send>>);

impl Context {
    /// Returns the first token, and a function that completes the context with the peer's token.
    pub(crate) fn initiate(from: &str, to: &str) -> Result<(Vec<u8>, Finish), Error> {
        let own = credentials(&principal(from)?, CredUsage::Initiate)?;
        let flags =
            CtxFlags::GSS_C_MUTUAL_FLAG | CtxFlags::GSS_C_INTEG_FLAG | CtxFlags::GSS_C_CONF_FLAG;
        let mut context = ClientCtx::new(Some(own), principal(to)?, flags, Some(GSS_MECH_KRB5));
        let token = context
            .step(None, None)?
            .map_or_else(Vec::new, |token| token.to_vec());
        let finish = move |answer: &[u8]| {
            context.step(Some(answer), None)?;
            match context.is_complete() {
                true => Ok(Self(Mutex::new(Box::new(context)))),
                false => Err(Error("the peer wants more than one round".into())),
            }
        };
        Ok((token, Box::new(finish)))
    }
}

impl Mechanism for Context {
    fn sign(&self, message: &[u8]) -> Result<Bytes, Error> {
        Ok(Bytes::copy_from_slice(&self.0.lock().get_mic(message)?))
    }

    fn verify(&self, message: &[u8], signature: &[u8]) -> Result<(), Error> {
        Ok(self.0.lock().verify_mic(message, signature)?)
    }

    fn encrypt(&self, message: &[u8]) -> Result<Bytes, Error> {
        Ok(Bytes::copy_from_slice(&self.0.lock().wrap(true, message)?))
    }

    fn decrypt(&self, message: &[u8]) -> Result<Bytes, Error> {
        Ok(Bytes::copy_from_slice(&self.0.lock().unwrap(message)?))
    }
}
