//! Byte-range locks.

use bytes::Bytes;

use crate::{StateId, StateOwner};

xdr_struct! {
    pub struct LockArgs {
        pub lock_type: LockType,
        pub reclaim: bool,
        pub offset: u64,
        pub length: u64,
        pub locker: Locker,
    }

    pub struct NewLockOwner {
        pub open_seqid: u32,
        pub open_stateid: StateId,
        pub lock_seqid: u32,
        pub owner: StateOwner,
    }

    pub struct ExistingLockOwner {
        pub lock_stateid: StateId,
        pub lock_seqid: u32,
    }

    pub struct LockResult {
        pub stateid: StateId,
    }

    /// The conflicting lock, which follows the status DENIED.
    pub struct LockDenied {
        pub offset: u64,
        pub length: u64,
        pub lock_type: LockType,
        pub owner: StateOwner,
    }

    pub struct LockTArgs {
        pub lock_type: LockType,
        pub offset: u64,
        pub length: u64,
        pub owner: StateOwner,
    }

    pub struct LockUArgs {
        pub lock_type: LockType,
        pub seqid: u32,
        pub stateid: StateId,
        pub offset: u64,
        pub length: u64,
    }

    pub struct LockUResult {
        pub stateid: StateId,
    }

    pub struct ReleaseLockOwnerArgs {
        pub owner: StateOwner,
    }
}

xdr_union! {
    pub enum Locker {
        Existing(owner: ExistingLockOwner) = 0,
        New(owner: NewLockOwner) = 1,
    }
}

xdr_enum! {
    pub enum LockType {
        Read = 1,
        Write = 2,
        ReadWait = 3,
        WriteWait = 4,
    }
}

impl LockType {
    pub const fn is_write(self) -> bool {
        matches!(self, Self::Write | Self::WriteWait)
    }

    /// Whether the client will wait for the lock if it is denied.
    pub const fn is_blocking(self) -> bool {
        matches!(self, Self::ReadWait | Self::WriteWait)
    }
}

impl LockDenied {
    /// Stands for a conflict whose range and owner are not known.
    pub const UNKNOWN: Self = Self {
        offset: 0,
        length: u64::MAX,
        lock_type: LockType::Write,
        owner: StateOwner {
            client_id: 0,
            owner: Bytes::new(),
        },
    };
}
