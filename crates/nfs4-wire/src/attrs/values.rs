//! The types of attribute values.

use bytes::Bytes;

use crate::{Bitmap, Time};

xdr_struct! {
    #[derive(Copy, Default, Hash)]
    pub struct Fsid {
        pub major: u64,
        pub minor: u64,
    }

    #[derive(Default)]
    pub struct FsLocations {
        pub root: Vec<Bytes>,
        pub locations: Vec<FsLocation>,
    }

    pub struct FsLocation {
        pub servers: Vec<Bytes>,
        pub root: Vec<Bytes>,
    }

    /// A new file's mode, and the umask to apply unless it inherits an ACL (RFC 8275).
    #[derive(Copy)]
    pub struct ModeUmask {
        pub mode: u32,
        pub umask: u32,
    }

    #[derive(Copy)]
    pub struct ModeMasked {
        pub value: u32,
        pub mask: u32,
    }

    pub struct SecurityLabel {
        pub format: u32,
        pub policy: u32,
        pub data: Bytes,
    }

    /// The arguments of OPEN that a server supports (RFC 9754).
    #[derive(Copy, Default)]
    pub struct OpenArguments {
        pub share_access: Bitmap,
        pub share_deny: Bitmap,
        pub share_access_want: Bitmap,
        pub open_claim: Bitmap,
        pub create_mode: Bitmap,
    }
}

xdr_union! {
    #[derive(Copy)]
    pub enum SetTime {
        ServerTime = 0,
        ClientTime(time: Time) = 1,
    }
}

xdr_codes! {
    /// How the change attribute moves.
    pub struct ChangeAttrType {
        MONOTONIC_INCR = 0,
        VERSION_COUNTER = 1,
        VERSION_COUNTER_NOPNFS = 2,
        TIME_METADATA = 3,
        UNDEFINED = 4,
    }

    /// The bit numbers in [`OpenArguments::share_access_want`]. In the other four bitmaps, a bit's
    /// number is the value that OPEN carries.
    pub struct OpenWantBit {
        ANY_DELEG = 3,
        NO_DELEG = 4,
        CANCEL = 5,
        SIGNAL_DELEG_WHEN_RESRC_AVAIL = 17,
        PUSH_DELEG_WHEN_UNCONTENDED = 18,
        DELEG_TIMESTAMPS = 20,
        OPEN_XOR_DELEGATION = 21,
    }
}
