//! The bits of the flag words in arguments, results and attributes, as far as they are used.

/// The rights that ACCESS asks about.
pub mod access {
    pub const READ: u32 = 0x1;
    pub const LOOKUP: u32 = 0x2;
    pub const MODIFY: u32 = 0x4;
    pub const EXTEND: u32 = 0x8;
    pub const DELETE: u32 = 0x10;
    pub const EXECUTE: u32 = 0x20;
    pub const XAREAD: u32 = 0x40;
    pub const XAWRITE: u32 = 0x80;
    pub const XALIST: u32 = 0x100;
}

/// OPEN's `share_access`: the access itself, and from 4.1 the delegation wanted.
pub mod share_access {
    pub const READ: u32 = 0x1;
    pub const WRITE: u32 = 0x2;
    pub const BOTH: u32 = 0x3;
    pub const WANT_DELEG_MASK: u32 = 0xff00;
    pub const WANT_READ_DELEG: u32 = 0x100;
    pub const WANT_WRITE_DELEG: u32 = 0x200;
    pub const WANT_ANY_DELEG: u32 = 0x300;
    pub const WANT_NO_DELEG: u32 = 0x400;
    pub const WANT_CANCEL: u32 = 0x500;
    pub const WANT_SIGNAL_DELEG_WHEN_RESRC_AVAIL: u32 = 0x10000;
    pub const WANT_PUSH_DELEG_WHEN_UNCONTENDED: u32 = 0x20000;
    pub const WANT_DELEG_TIMESTAMPS: u32 = 0x100000;
    pub const WANT_OPEN_XOR_DELEGATION: u32 = 0x200000;
}

/// OPEN's `share_deny`.
pub mod share_deny {
    pub const NONE: u32 = 0x0;
    pub const READ: u32 = 0x1;
    pub const WRITE: u32 = 0x2;
    pub const BOTH: u32 = 0x3;
}

/// The flags in OPEN's result.
pub mod open_result {
    pub const CONFIRM: u32 = 0x2;
    pub const LOCKTYPE_POSIX: u32 = 0x4;
    pub const MAY_NOTIFY_LOCK: u32 = 0x20;
    pub const NO_OPEN_STATEID: u32 = 0x10;
}

/// The flags of EXCHANGE_ID.
pub mod exchange_id {
    pub const SUPP_MOVED_REFER: u32 = 0x1;
    pub const SUPP_MOVED_MIGR: u32 = 0x2;
    pub const SUPP_FENCE_OPS: u32 = 0x4;
    pub const BIND_PRINC_STATEID: u32 = 0x100;
    pub const USE_NON_PNFS: u32 = 0x10000;
    pub const MASK_PNFS: u32 = 0x70000;
    pub const UPD_CONFIRMED_REC_A: u32 = 0x40000000;
    pub const CONFIRMED_R: u32 = 0x80000000;
}

/// The flags of CREATE_SESSION.
pub mod create_session {
    pub const PERSIST: u32 = 0x1;
    pub const CONN_BACK_CHAN: u32 = 0x2;
    pub const CONN_RDMA: u32 = 0x4;
}

/// The status flags in SEQUENCE's result.
pub mod sequence_status {
    pub const CB_PATH_DOWN: u32 = 0x1;
    pub const ADMIN_STATE_REVOKED: u32 = 0x20;
    pub const RECALLABLE_STATE_REVOKED: u32 = 0x40;
    pub const LEASE_MOVED: u32 = 0x80;
    pub const CB_PATH_DOWN_SESSION: u32 = 0x200;
}

/// The `fh_expire_type` attribute.
pub mod fh_expire {
    pub const PERSISTENT: u32 = 0x0;
}

/// The `aclsupport` attribute.
pub mod acl_support {
    pub const ALLOW_ACL: u32 = 0x1;
    pub const DENY_ACL: u32 = 0x2;
}

/// The types of access control entry.
pub mod ace_type {
    pub const ACCESS_ALLOWED: u32 = 0x0;
    pub const ACCESS_DENIED: u32 = 0x1;
}

/// The flags of an access control entry.
pub mod ace_flag {
    pub const FILE_INHERIT: u32 = 0x1;
    pub const DIRECTORY_INHERIT: u32 = 0x2;
    pub const NO_PROPAGATE_INHERIT: u32 = 0x4;
    pub const INHERIT_ONLY: u32 = 0x8;
    pub const IDENTIFIER_GROUP: u32 = 0x40;
}

/// The rights in an access control entry.
pub mod ace_mask {
    pub const READ_DATA: u32 = 0x1;
    pub const WRITE_DATA: u32 = 0x2;
    pub const APPEND_DATA: u32 = 0x4;
    pub const EXECUTE: u32 = 0x20;
    pub const DELETE_CHILD: u32 = 0x40;
    pub const READ_ATTRIBUTES: u32 = 0x80;
    pub const WRITE_ATTRIBUTES: u32 = 0x100;
    pub const DELETE: u32 = 0x10000;
    pub const READ_ACL: u32 = 0x20000;
    pub const WRITE_ACL: u32 = 0x40000;
    pub const WRITE_OWNER: u32 = 0x80000;
    pub const SYNCHRONIZE: u32 = 0x100000;
}
