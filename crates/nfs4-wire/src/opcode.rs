xdr_codes! {
    /// The number of an operation in a COMPOUND (`nfs_opnum4`).
    pub struct OpCode {
        ACCESS = 3,
        CLOSE = 4,
        COMMIT = 5,
        CREATE = 6,
        DELEGPURGE = 7,
        DELEGRETURN = 8,
        GETATTR = 9,
        GETFH = 10,
        LINK = 11,
        LOCK = 12,
        LOCKT = 13,
        LOCKU = 14,
        LOOKUP = 15,
        LOOKUPP = 16,
        NVERIFY = 17,
        OPEN = 18,
        OPENATTR = 19,
        OPEN_CONFIRM = 20,
        OPEN_DOWNGRADE = 21,
        PUTFH = 22,
        PUTPUBFH = 23,
        PUTROOTFH = 24,
        READ = 25,
        READDIR = 26,
        READLINK = 27,
        REMOVE = 28,
        RENAME = 29,
        RENEW = 30,
        RESTOREFH = 31,
        SAVEFH = 32,
        SECINFO = 33,
        SETATTR = 34,
        SETCLIENTID = 35,
        SETCLIENTID_CONFIRM = 36,
        VERIFY = 37,
        WRITE = 38,
        RELEASE_LOCKOWNER = 39,
        BACKCHANNEL_CTL = 40,
        BIND_CONN_TO_SESSION = 41,
        EXCHANGE_ID = 42,
        CREATE_SESSION = 43,
        DESTROY_SESSION = 44,
        FREE_STATEID = 45,
        GET_DIR_DELEGATION = 46,
        GETDEVICEINFO = 47,
        GETDEVICELIST = 48,
        LAYOUTCOMMIT = 49,
        LAYOUTGET = 50,
        LAYOUTRETURN = 51,
        SECINFO_NO_NAME = 52,
        SEQUENCE = 53,
        SET_SSV = 54,
        TEST_STATEID = 55,
        WANT_DELEGATION = 56,
        DESTROY_CLIENTID = 57,
        RECLAIM_COMPLETE = 58,
        ALLOCATE = 59,
        COPY = 60,
        COPY_NOTIFY = 61,
        DEALLOCATE = 62,
        IO_ADVISE = 63,
        LAYOUTERROR = 64,
        LAYOUTSTATS = 65,
        OFFLOAD_CANCEL = 66,
        OFFLOAD_STATUS = 67,
        READ_PLUS = 68,
        SEEK = 69,
        WRITE_SAME = 70,
        CLONE = 71,
        GETXATTR = 72,
        SETXATTR = 73,
        LISTXATTRS = 74,
        REMOVEXATTR = 75,
        ILLEGAL = 10044,
    }
}

impl OpCode {
    /// The highest operation that any minor version defines.
    pub const LAST: Self = Self::REMOVEXATTR;

    /// The first minor version that defines the operation. ILLEGAL and unknown numbers have none.
    pub const fn first_minor(self) -> Option<u32> {
        match self.0 {
            3..=39 => Some(0),
            40..=58 => Some(1),
            59..=75 => Some(2),
            _ => None,
        }
    }

    /// Whether `minor` defines the operation. If not, it is answered with OP_ILLEGAL.
    pub const fn is_defined_in(self, minor: u32) -> bool {
        matches!(self.first_minor(), Some(first) if first <= minor)
    }

    /// Whether sessions replace the operation, so that 4.1 and 4.2 answer it with NOTSUPP
    /// (RFC 8881 section 17).
    pub const fn is_minor_0_only(self) -> bool {
        matches!(
            self,
            Self::OPEN_CONFIRM
                | Self::RENEW
                | Self::SETCLIENTID
                | Self::SETCLIENTID_CONFIRM
                | Self::RELEASE_LOCKOWNER
        )
    }
}
