//! Reading, writing and allocating a file's data.

use bytes::Bytes;

use crate::{Bitmap, StateId, Verifier};

xdr_struct! {
    pub struct ReadArgs {
        pub stateid: StateId,
        pub offset: u64,
        pub count: u32,
    }

    pub struct ReadResult {
        pub eof: bool,
        pub data: Bytes,
    }

    pub struct WriteArgs {
        pub stateid: StateId,
        pub offset: u64,
        pub stable: Stability,
        pub data: Bytes,
    }

    #[derive(Copy)]
    pub struct WriteResult {
        pub count: u32,
        pub committed: Stability,
        pub verifier: Verifier,
    }

    pub struct CommitArgs {
        pub offset: u64,
        pub count: u32,
    }

    pub struct CommitResult {
        pub verifier: Verifier,
    }

    pub struct AllocateArgs {
        pub stateid: StateId,
        pub offset: u64,
        pub length: u64,
    }

    pub struct DeallocateArgs {
        pub stateid: StateId,
        pub offset: u64,
        pub length: u64,
    }

    pub struct IoAdviseArgs {
        pub stateid: StateId,
        pub offset: u64,
        pub count: u64,
        /// Its bits are the values of [`IoHint`].
        pub hints: Bitmap,
    }

    pub struct IoAdviseResult {
        pub hints: Bitmap,
    }

    pub struct ReadPlusArgs {
        pub stateid: StateId,
        pub offset: u64,
        pub count: u32,
    }

    pub struct ReadPlusResult {
        pub eof: bool,
        pub contents: Vec<ReadPlusContent>,
    }

    pub struct SeekArgs {
        pub stateid: StateId,
        pub offset: u64,
        pub what: ContentType,
    }

    pub struct SeekResult {
        pub eof: bool,
        pub offset: u64,
    }
}

xdr_enum! {
    /// How much of a write is on disk before its reply (`stable_how4`), weakest first.
    #[derive(PartialOrd, Ord)]
    pub enum Stability {
        Unstable = 0,
        DataSync = 1,
        FileSync = 2,
    }
}

xdr_union! {
    pub enum ReadPlusContent {
        /// An offset and the bytes there.
        Data(offset: u64, data: Bytes) = 0,
        /// An offset and a length.
        Hole(offset: u64, length: u64) = 1,
    }
}

xdr_codes! {
    pub struct ContentType {
        DATA = 0,
        HOLE = 1,
    }

    pub struct IoHint {
        NORMAL = 0,
        SEQUENTIAL = 1,
        SEQUENTIAL_BACKWARDS = 2,
        RANDOM = 3,
        WILLNEED = 4,
        WILLNEED_OPPORTUNISTIC = 5,
        DONTNEED = 6,
        NOREUSE = 7,
        READ = 8,
        WRITE = 9,
        INIT_PROXIMITY = 10,
    }
}
