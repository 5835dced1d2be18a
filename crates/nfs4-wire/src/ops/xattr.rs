//! Extended attributes (RFC 8276).

use bytes::Bytes;

use crate::ChangeInfo;

xdr_struct! {
    pub struct GetXattrArgs {
        pub name: Bytes,
    }

    pub struct GetXattrResult {
        pub value: Bytes,
    }

    pub struct SetXattrArgs {
        pub option: SetXattrOption,
        pub name: Bytes,
        pub value: Bytes,
    }

    pub struct SetXattrResult {
        pub change_info: ChangeInfo,
    }

    pub struct ListXattrsArgs {
        pub cookie: u64,
        pub max_count: u32,
    }

    pub struct ListXattrsResult {
        pub cookie: u64,
        pub names: Vec<Bytes>,
        pub eof: bool,
    }

    pub struct RemoveXattrArgs {
        pub name: Bytes,
    }

    pub struct RemoveXattrResult {
        pub change_info: ChangeInfo,
    }
}

xdr_codes! {
    pub struct SetXattrOption {
        EITHER = 0,
        CREATE = 1,
        REPLACE = 2,
    }
}
