//! Server-side copy and clone. The saved file handle is the source, the current one the target.

use bytes::Bytes;

use super::Stability;
use crate::{NetAddr, StateId, Status, Verifier};

xdr_struct! {
    pub struct CloneArgs {
        pub source_stateid: StateId,
        pub target_stateid: StateId,
        pub source_offset: u64,
        pub target_offset: u64,
        pub count: u64,
    }

    pub struct CopyArgs {
        pub source_stateid: StateId,
        pub target_stateid: StateId,
        pub source_offset: u64,
        pub target_offset: u64,
        pub count: u64,
        pub requirements: CopyRequirements,
        /// Empty for a copy within one server.
        pub source_servers: Vec<NetLocation>,
    }

    pub struct CopyResult {
        pub response: WriteResponse,
        pub requirements: CopyRequirements,
    }

    #[derive(Copy, Default)]
    pub struct CopyRequirements {
        pub consecutive: bool,
        pub synchronous: bool,
    }

    pub struct WriteResponse {
        /// Present if the copy goes on after the reply.
        pub callback_id: Option<StateId>,
        pub count: u64,
        pub committed: Stability,
        pub verifier: Verifier,
    }

    pub struct OffloadCancelArgs {
        pub stateid: StateId,
    }

    pub struct OffloadStatusArgs {
        pub stateid: StateId,
    }

    pub struct OffloadStatusResult {
        pub count: u64,
        pub complete: Option<Status>,
    }
}

xdr_union! {
    pub enum NetLocation {
        Name(name: Bytes) = 1,
        Url(url: Bytes) = 2,
        Address(address: NetAddr) = 3,
    }
}
