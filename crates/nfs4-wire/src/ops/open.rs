//! Opens, and the delegations that come with them.

use bytes::Bytes;

use crate::{Ace, Bitmap, ChangeInfo, ClientId, Fattr, StateId, StateOwner, Verifier};

xdr_struct! {
    pub struct OpenArgs {
        pub seqid: u32,
        pub share_access: u32,
        pub share_deny: u32,
        pub owner: StateOwner,
        pub create: Option<CreateHow>,
        pub claim: OpenClaim,
    }

    pub struct OpenResult {
        pub stateid: StateId,
        pub change_info: ChangeInfo,
        pub flags: u32,
        pub attrs_set: Bitmap,
        pub delegation: Delegation,
    }

    pub struct ReadDelegation {
        pub stateid: StateId,
        pub recall: bool,
        pub permissions: Ace,
    }

    pub struct WriteDelegation {
        pub stateid: StateId,
        pub recall: bool,
        pub space_limit: SpaceLimit,
        pub permissions: Ace,
    }

    pub struct OpenAttrArgs {
        pub create_directory: bool,
    }

    pub struct OpenConfirmArgs {
        pub stateid: StateId,
        pub seqid: u32,
    }

    pub struct OpenConfirmResult {
        pub stateid: StateId,
    }

    pub struct OpenDowngradeArgs {
        pub stateid: StateId,
        pub seqid: u32,
        pub share_access: u32,
        pub share_deny: u32,
    }

    pub struct OpenDowngradeResult {
        pub stateid: StateId,
    }

    pub struct CloseArgs {
        pub seqid: u32,
        pub stateid: StateId,
    }

    pub struct CloseResult {
        pub stateid: StateId,
    }

    pub struct DelegPurgeArgs {
        pub client_id: ClientId,
    }

    pub struct DelegReturnArgs {
        pub stateid: StateId,
    }
}

xdr_union! {
    pub enum CreateHow {
        Unchecked(attrs: Fattr) = 0,
        Guarded(attrs: Fattr) = 1,
        Exclusive(verifier: Verifier) = 2,
        /// From 4.1.
        Exclusive41(verifier: Verifier, attrs: Fattr) = 3,
    }

    /// `open_claim4`: how OPEN names its file. The `Fh` claims exist from 4.1.
    pub enum OpenClaim {
        Null(name: Bytes) = 0,
        Previous(delegation: DelegationType) = 1,
        DelegateCur(stateid: StateId, name: Bytes) = 2,
        DelegatePrev(name: Bytes) = 3,
        Fh = 4,
        DelegateCurFh(stateid: StateId) = 5,
        DelegatePrevFh = 6,
    }

    pub enum Delegation {
        None = 0,
        Read(delegation: ReadDelegation) = 1,
        Write(delegation: WriteDelegation) = 2,
        /// From 4.1.
        NoneExt(why: WhyNoDelegation) = 3,
        /// With the access time delegated too (RFC 9754).
        ReadAttrs(delegation: ReadDelegation) = 4,
        /// With the access and modify times delegated too (RFC 9754).
        WriteAttrs(delegation: WriteDelegation) = 5,
    }

    #[derive(Copy)]
    pub enum WhyNoDelegation {
        NotWanted = 0,
        /// Holds whether the server will push the delegation later.
        Contention(will_push: bool) = 1,
        /// Holds whether the server will signal that one is available.
        Resource(will_signal: bool) = 2,
        UnsupportedFileType = 3,
        WriteUnsupportedFileType = 4,
        UnsupportedUpgrade = 5,
        UnsupportedDowngrade = 6,
        Cancelled = 7,
        IsDirectory = 8,
    }

    #[derive(Copy)]
    pub enum SpaceLimit {
        Size(bytes: u64) = 1,
        /// A number of blocks, and the bytes in each.
        Blocks(count: u32, bytes_per_block: u32) = 2,
    }
}

xdr_codes! {
    pub struct DelegationType {
        NONE = 0,
        READ = 1,
        WRITE = 2,
        NONE_EXT = 3,
        READ_ATTRS = 4,
        WRITE_ATTRS = 5,
    }
}

impl Delegation {
    /// The delegation's stateid, if one was granted.
    pub fn stateid(&self) -> Option<StateId> {
        match self {
            Self::None | Self::NoneExt(_) => None,
            Self::Read(read) | Self::ReadAttrs(read) => Some(read.stateid),
            Self::Write(write) | Self::WriteAttrs(write) => Some(write.stateid),
        }
    }
}
