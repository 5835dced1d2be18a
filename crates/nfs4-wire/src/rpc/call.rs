use super::{AuthFlavor, AuthStatus, CALL, Credential, OpaqueAuth, REPLY, RPC_VERSION, Rejection};
use crate::{Encode, Reader, Writer};

/// Everything in a call that comes before the procedure's arguments.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CallHeader {
    pub xid: u32,
    pub program: u32,
    pub version: u32,
    pub procedure: u32,
    pub credential: Credential,
    pub verifier: OpaqueAuth,
}

/// Why a record is not a call to serve, and how to answer it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    /// Nothing can be answered.
    #[error("the record is not an RPC message")]
    NotRpc,
    /// It needs no answer: it is a reply on the back channel.
    #[error("the record is the reply to call {xid}")]
    IsReply { xid: u32 },
    /// Answer with [`ReplyHeader::rejected`](super::ReplyHeader::rejected).
    #[error("call {xid} is rejected: {rejection}")]
    Rejected { xid: u32, rejection: Rejection },
}

impl CallHeader {
    /// Decodes the header, leaving `reader` at the arguments. Whether the program, version,
    /// procedure and flavour are served is for the caller to decide.
    pub fn decode(reader: &mut Reader) -> Result<Self, CallError> {
        let xid = reader.get().map_err(|_| CallError::NotRpc)?;
        match reader.get() {
            Ok(CALL) => Self::decode_body(xid, reader)
                .map_err(|rejection| CallError::Rejected { xid, rejection }),
            Ok(REPLY) => Err(CallError::IsReply { xid }),
            _ => Err(CallError::NotRpc),
        }
    }

    /// Whether a record begins as a call under AUTH_NONE or AUTH_SYS.
    #[inline]
    pub fn is_plain(record: &[u8]) -> bool {
        let [_xid, kind, _, _, _, _, flavor, ..] = record.as_chunks().0 else {
            return false;
        };
        let flavor = AuthFlavor(u32::from_be_bytes(*flavor));
        u32::from_be_bytes(*kind) == CALL && matches!(flavor, AuthFlavor::NONE | AuthFlavor::SYS)
    }

    #[inline]
    fn decode_body(xid: u32, reader: &mut Reader) -> Result<Self, Rejection> {
        let mut word = || reader.get::<u32>().map_err(|_| Rejection::GarbageArgs);
        if word()? != RPC_VERSION {
            return Err(Rejection::RpcMismatch {
                low: RPC_VERSION,
                high: RPC_VERSION,
            });
        }
        let (program, version, procedure) = (word()?, word()?, word()?);
        let credential = reader
            .get()
            .map_err(|_| Rejection::Auth(AuthStatus::BADCRED))?;
        let verifier: OpaqueAuth = reader
            .get()
            .map_err(|_| Rejection::Auth(AuthStatus::BADVERF))?;
        let needs_no_verifier = matches!(credential, Credential::None | Credential::Sys(_));
        if needs_no_verifier && verifier.flavor != AuthFlavor::NONE {
            return Err(Rejection::Auth(AuthStatus::BADVERF));
        }
        Ok(Self {
            xid,
            program,
            version,
            procedure,
            credential,
            verifier,
        })
    }
}

impl Encode for CallHeader {
    fn encode(&self, writer: &mut Writer) {
        for word in [
            self.xid,
            CALL,
            RPC_VERSION,
            self.program,
            self.version,
            self.procedure,
        ] {
            writer.put(&word);
        }
        writer.put(&self.credential);
        writer.put(&self.verifier);
    }
}
