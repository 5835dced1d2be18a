//! A file's handle, attributes, access rights and security flavours.

use bytes::Bytes;

use crate::rpc::AuthFlavor;
use crate::{Bitmap, Decode, DecodeError, Encode, Fattr, FileHandle, Reader, StateId, Writer};

xdr_struct! {
    pub struct PutFhArgs {
        pub handle: FileHandle,
    }

    pub struct GetFhResult {
        pub handle: FileHandle,
    }

    pub struct AccessArgs {
        pub access: u32,
    }

    #[derive(Copy)]
    pub struct AccessResult {
        pub supported: u32,
        pub access: u32,
    }

    pub struct GetAttrArgs {
        pub request: Bitmap,
    }

    pub struct GetAttrResult {
        pub attrs: Fattr,
    }

    pub struct SetAttrArgs {
        pub stateid: StateId,
        pub attrs: Fattr,
    }

    /// Unlike other results, this follows every status.
    pub struct SetAttrResult {
        pub attrs_set: Bitmap,
    }

    pub struct VerifyArgs {
        pub attrs: Fattr,
    }

    pub struct NVerifyArgs {
        pub attrs: Fattr,
    }

    pub struct ReadLinkResult {
        pub target: Bytes,
    }

    pub struct SecInfoArgs {
        pub name: Bytes,
    }

    pub struct SecInfoResult {
        pub flavors: Vec<SecurityFlavor>,
    }

    pub struct SecInfoNoNameArgs {
        pub style: SecInfoStyle,
    }

    pub struct SecInfoNoNameResult {
        pub flavors: Vec<SecurityFlavor>,
    }

    pub struct GssMechanism {
        pub oid: Bytes,
        pub qop: u32,
        pub service: u32,
    }
}

xdr_codes! {
    pub struct SecInfoStyle {
        CURRENT_FH = 0,
        PARENT = 1,
    }
}

/// One way to authenticate (`secinfo4`).
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SecurityFlavor {
    /// Any flavour but RPCSEC_GSS.
    Plain(AuthFlavor),
    Gss(GssMechanism),
}

impl Encode for SecurityFlavor {
    fn encode(&self, writer: &mut Writer) {
        match self {
            Self::Plain(flavor) => writer.put(flavor),
            Self::Gss(mechanism) => {
                writer.put(&AuthFlavor::GSS);
                writer.put(mechanism);
            }
        }
    }
}

impl Decode for SecurityFlavor {
    fn decode(reader: &mut Reader) -> Result<Self, DecodeError> {
        match reader.get()? {
            AuthFlavor::GSS => reader.get().map(Self::Gss),
            flavor => Ok(Self::Plain(flavor)),
        }
    }
}
