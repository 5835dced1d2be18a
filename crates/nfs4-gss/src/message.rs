//! The credential, and the protection of arguments and results.

use bytes::Bytes;
use nfs4_wire::rpc::{AuthFlavor, OpaqueAuth};
use nfs4_wire::{Decode, DecodeError, Encode, Reader, Writer};

use crate::Error;

const VERSION: u32 = 1;
const MAX_PADDING: usize = 64;

/// What an established context can do to a message.
pub trait Mechanism {
    fn sign(&self, message: &[u8]) -> Result<Bytes, Error>;
    fn verify(&self, message: &[u8], signature: &[u8]) -> Result<(), Error>;
    fn encrypt(&self, message: &[u8]) -> Result<Bytes, Error>;
    fn decrypt(&self, message: &[u8]) -> Result<Bytes, Error>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    Data = 0,
    Init = 1,
    ContinueInit = 2,
    Destroy = 3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Authentication = 1,
    Integrity = 2,
    Privacy = 3,
}

/// `rpc_gss_cred_t`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GssCredential {
    pub control: Control,
    pub sequence: u32,
    pub service: Service,
    pub handle: Bytes,
}

impl Decode for GssCredential {
    fn decode(reader: &mut Reader) -> Result<Self, DecodeError> {
        let control = match (reader.get()?, reader.get()?) {
            (VERSION, 0) => Control::Data,
            (VERSION, 1) => Control::Init,
            (VERSION, 2) => Control::ContinueInit,
            (VERSION, 3) => Control::Destroy,
            (VERSION, other) | (other, _) => return Err(DecodeError::BadDiscriminant(other)),
        };
        let sequence = reader.get()?;
        let service = match reader.get()? {
            1 => Service::Authentication,
            2 => Service::Integrity,
            3 => Service::Privacy,
            // The service is undefined during context creation.
            _ if matches!(control, Control::Init | Control::ContinueInit) => {
                Service::Authentication
            }
            other => return Err(DecodeError::BadDiscriminant(other)),
        };
        Ok(Self {
            control,
            sequence,
            service,
            handle: reader.get()?,
        })
    }
}

impl Encode for GssCredential {
    fn encode(&self, writer: &mut Writer) {
        let (control, service) = (self.control as u32, self.service as u32);
        for word in [VERSION, control, self.sequence, service] {
            writer.put(&word);
        }
        writer.put(&self.handle);
    }
}

/// `rpc_gss_init_res`.
#[derive(Default)]
pub struct InitResult {
    pub handle: Bytes,
    /// 0 means that the context is complete.
    pub major_status: u32,
    pub window: u32,
    pub token: Bytes,
}

impl InitResult {
    pub fn failure() -> Self {
        const GSS_S_FAILURE: u32 = 13 << 16;
        Self {
            major_status: GSS_S_FAILURE,
            ..Self::default()
        }
    }
}

impl Encode for InitResult {
    fn encode(&self, writer: &mut Writer) {
        writer.put(&self.handle);
        for word in [self.major_status, 0, self.window] {
            writer.put(&word);
        }
        writer.put(&self.token);
    }
}

impl Decode for InitResult {
    fn decode(reader: &mut Reader) -> Result<Self, DecodeError> {
        let (handle, major_status, _minor_status): (_, _, u32) =
            (reader.get()?, reader.get()?, reader.get()?);
        Ok(Self {
            handle,
            major_status,
            window: reader.get()?,
            token: reader.get()?,
        })
    }
}

/// A reply's verifier, which signs a sequence number or the length of the window.
pub fn verifier(context: &impl Mechanism, number: u32) -> Result<OpaqueAuth, Error> {
    Ok(OpaqueAuth {
        flavor: AuthFlavor::GSS,
        body: context.sign(&number.to_be_bytes())?,
    })
}

/// Appends arguments or results, given in pieces, as `call` says to protect them.
pub fn protect(
    context: &impl Mechanism,
    call: &GssCredential,
    pieces: &[Bytes],
    out: &mut Writer,
) -> Result<(), Error> {
    let numbered = || {
        let sequence = call.sequence.to_be_bytes();
        let all: Vec<&[u8]> = [&sequence[..]]
            .into_iter()
            .chain(pieces.iter().map(|piece| &piece[..]))
            .collect();
        Bytes::from(all.concat())
    };
    match call.service {
        Service::Authentication => pieces.iter().for_each(|piece| out.append(piece)),
        Service::Integrity => {
            let message = numbered();
            out.put_payload(&message);
            out.put_payload(&context.sign(&message)?);
        }
        Service::Privacy => out.put_payload(&context.encrypt(&numbered())?),
    }
    Ok(())
}

/// Undoes [`protect`] on the rest of a record.
pub fn unprotect(
    context: &impl Mechanism,
    call: &GssCredential,
    mut protected: Reader,
) -> Result<Reader, Error> {
    let numbered = match call.service {
        Service::Authentication => return Ok(protected),
        Service::Integrity => {
            let (message, signature): (Bytes, Bytes) = (protected.get()?, protected.get()?);
            context.verify(&message, &signature)?;
            message
        }
        Service::Privacy => context.decrypt(&protected.get::<Bytes>()?)?,
    };
    // Trailing bytes would stay in memory with the record, outside any limit.
    if protected.remaining() > MAX_PADDING {
        return Err(DecodeError::TrailingBytes.into());
    }
    let mut body = Reader::new(numbered);
    if body.get::<u32>()? != call.sequence {
        return Err(Error("the body belongs to another call".into()));
    }
    Ok(body)
}
