use bytes::Bytes;

use crate::{Decode, DecodeError, Encode, Reader, Writer};

const MAX_AUTH_BYTES: usize = 400;

xdr_codes! {
    pub struct AuthFlavor {
        NONE = 0,
        SYS = 1,
        SHORT = 2,
        DH = 3,
        GSS = 6,
        TLS = 7,
    }

    /// Why authentication failed (`auth_stat`).
    pub struct AuthStatus {
        OK = 0,
        BADCRED = 1,
        REJECTEDCRED = 2,
        BADVERF = 3,
        REJECTEDVERF = 4,
        TOOWEAK = 5,
        INVALIDRESP = 6,
        FAILED = 7,
        KERB_GENERIC = 8,
        TIMEEXPIRE = 9,
        TKT_FILE = 10,
        DECODE = 11,
        NET_ADDR = 12,
        GSS_CREDPROBLEM = 13,
        GSS_CTXPROBLEM = 14,
    }
}

xdr_struct! {
    /// A credential or verifier whose body is not interpreted.
    pub struct OpaqueAuth {
        pub flavor: AuthFlavor,
        pub body: Bytes [MAX_AUTH_BYTES],
    }

    /// The body of an AUTH_SYS credential.
    #[derive(Default, Hash)]
    pub struct AuthSys {
        pub stamp: u32,
        pub machine_name: Bytes [255],
        pub uid: u32,
        pub gid: u32,
        pub groups: Vec<u32> [16],
    }
}

impl OpaqueAuth {
    pub const NONE: Self = Self {
        flavor: AuthFlavor::NONE,
        body: Bytes::new(),
    };
}

/// Who a call claims to come from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Credential {
    None,
    Sys(AuthSys),
    Other(OpaqueAuth),
}

impl Credential {
    /// AUTH_SYS with no supplementary groups.
    pub fn sys(uid: u32, gid: u32) -> Self {
        Self::Sys(AuthSys {
            uid,
            gid,
            ..AuthSys::default()
        })
    }

    pub fn flavor(&self) -> AuthFlavor {
        match self {
            Self::None => AuthFlavor::NONE,
            Self::Sys(_) => AuthFlavor::SYS,
            Self::Other(other) => other.flavor,
        }
    }
}

impl Encode for Credential {
    fn encode(&self, writer: &mut Writer) {
        match self {
            Self::None => writer.put(&OpaqueAuth::NONE),
            Self::Sys(sys) => {
                writer.put(&AuthFlavor::SYS);
                let length_at = writer.placeholder();
                writer.put(sys);
                writer.patch_u32(length_at, (writer.position() - length_at - 4) as u32);
            }
            Self::Other(other) => writer.put(other),
        }
    }
}

impl Decode for Credential {
    #[inline]
    fn decode(reader: &mut Reader) -> Result<Self, DecodeError> {
        let flavor = reader.get()?;
        if flavor == AuthFlavor::SYS {
            return reader.inside_opaque(MAX_AUTH_BYTES).map(Self::Sys);
        }
        let body = reader.opaque(MAX_AUTH_BYTES)?;
        Ok(match flavor {
            AuthFlavor::NONE => Self::None,
            _ => Self::Other(OpaqueAuth { flavor, body }),
        })
    }
}
