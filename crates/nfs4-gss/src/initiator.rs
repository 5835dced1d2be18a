//! The initiator's end of a context, for callbacks and tests.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use nfs4_wire::rpc::{AuthFlavor, CallHeader, Credential, OpaqueAuth, ReplyHeader};
use nfs4_wire::{Encode, PROC_NULL, Reader, Segments, record};
use parking_lot::Mutex;

use crate::{
    Context, Control, Error, GssCredential, InitResult, Mechanism, Service, protect, unprotect,
};

pub(crate) type Finish = Box<dyn FnOnce(&[u8]) -> Result<Context, Error> + Send>;

/// A context that the peer has yet to accept.
pub struct PendingContext {
    token: Vec<u8>,
    /// The mutex only makes the type `Sync`.
    finish: Mutex<Finish>,
    service: Service,
}

impl PendingContext {
    /// `from` needs a ticket, or a key in the client keytab. It may wait for the KDC.
    pub fn new(from: &str, to: &str, service: Service) -> Result<Self, Error> {
        let (token, finish) = Context::initiate(from, to)?;
        Ok(Self {
            token,
            finish: Mutex::new(finish),
            service,
        })
    }

    /// The RPCSEC_GSS_INIT call, with the xid and the program of `template`.
    pub fn call(&self, template: CallHeader) -> Segments {
        let credential = GssCredential {
            control: Control::Init,
            sequence: 0,
            service: self.service,
            handle: Bytes::new(),
        };
        let mut writer = record::begin();
        writer.put(&CallHeader {
            procedure: PROC_NULL,
            ..with_credential(template, &credential)
        });
        writer.put_opaque(&self.token);
        record::finish(writer)
    }

    pub fn accepted(self, reply: Bytes) -> Result<Initiator, Error> {
        let (header, mut results) = successful(reply)?;
        let result: InitResult = results.get()?;
        if result.major_status != 0 {
            return Err(Error("the peer refused the context".into()));
        }
        let context = self.finish.into_inner()(&result.token)?;
        context.verify(&result.window.to_be_bytes(), &header.verifier.body)?;
        Ok(Initiator {
            context,
            handle: result.handle,
            service: self.service,
            sequence: AtomicU32::new(1),
        })
    }
}

pub struct Initiator {
    context: Context,
    handle: Bytes,
    service: Service,
    sequence: AtomicU32,
}

impl Initiator {
    /// Returns the call's record, and the credential that [`Self::results`] needs for its reply.
    pub fn call(
        &self,
        template: CallHeader,
        arguments: Bytes,
    ) -> Result<(Segments, GssCredential), Error> {
        self.call_numbered(self.sequence.fetch_add(1, Relaxed), template, arguments)
    }

    /// Like [`Self::call`], with a sequence number of the caller's choice.
    pub fn call_numbered(
        &self,
        sequence: u32,
        template: CallHeader,
        arguments: Bytes,
    ) -> Result<(Segments, GssCredential), Error> {
        let credential = GssCredential {
            control: Control::Data,
            sequence,
            service: self.service,
            handle: self.handle.clone(),
        };
        let mut header = with_credential(template, &credential);
        let unsigned = header.to_bytes();
        let signed = &unsigned[..unsigned.len() - OpaqueAuth::NONE.to_bytes().len()];
        header.verifier = OpaqueAuth {
            flavor: AuthFlavor::GSS,
            body: self.context.sign(signed)?,
        };
        let mut writer = record::begin();
        writer.put(&header);
        protect(&self.context, &credential, &[arguments], &mut writer)?;
        Ok((record::finish(writer), credential))
    }

    /// The results in a reply that is authentic and reports success.
    pub fn results(&self, call: &GssCredential, reply: Bytes) -> Result<Reader, Error> {
        let (header, protected) = successful(reply)?;
        self.context
            .verify(&call.sequence.to_be_bytes(), &header.verifier.body)?;
        unprotect(&self.context, call, protected)
    }
}

fn with_credential(header: CallHeader, credential: &GssCredential) -> CallHeader {
    let credential = Credential::Other(OpaqueAuth {
        flavor: AuthFlavor::GSS,
        body: credential.to_bytes(),
    });
    CallHeader {
        credential,
        verifier: OpaqueAuth::NONE,
        ..header
    }
}

fn successful(reply: Bytes) -> Result<(ReplyHeader, Reader), Error> {
    let mut reader = Reader::new(reply);
    let header: ReplyHeader = reader.get()?;
    header
        .outcome
        .map_err(|rejection| Error(rejection.to_string()))?;
    Ok((header, reader))
}
