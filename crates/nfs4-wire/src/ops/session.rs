//! Sessions, their connections, and the stateid operations that came with them.

use bytes::Bytes;

use crate::rpc::AuthSys;
use crate::{ClientId, SessionId, StateId, Status};

xdr_struct! {
    #[derive(Copy, Default)]
    pub struct ChannelAttrs {
        pub header_pad_size: u32,
        pub max_request_size: u32,
        pub max_response_size: u32,
        pub max_response_size_cached: u32,
        pub max_operations: u32,
        pub max_requests: u32,
        pub rdma_ird: Option<u32>,
    }

    pub struct CreateSessionArgs {
        pub client_id: ClientId,
        pub sequence_id: u32,
        pub flags: u32,
        pub fore_channel: ChannelAttrs,
        pub back_channel: ChannelAttrs,
        pub callback_program: u32,
        pub callback_security: Vec<CallbackSecurity>,
    }

    pub struct CreateSessionResult {
        pub session_id: SessionId,
        pub sequence_id: u32,
        pub flags: u32,
        pub fore_channel: ChannelAttrs,
        pub back_channel: ChannelAttrs,
    }

    pub struct GssCallbackHandles {
        pub service: u32,
        pub from_server: Bytes,
        pub from_client: Bytes,
    }

    pub struct DestroySessionArgs {
        pub session_id: SessionId,
    }

    pub struct BackchannelCtlArgs {
        pub callback_program: u32,
        pub callback_security: Vec<CallbackSecurity>,
    }

    pub struct BindConnToSessionArgs {
        pub session_id: SessionId,
        pub direction: ChannelDirection,
        pub use_rdma: bool,
    }

    pub struct BindConnToSessionResult {
        pub session_id: SessionId,
        pub direction: BoundDirection,
        pub use_rdma: bool,
    }

    #[derive(Copy)]
    pub struct SequenceArgs {
        pub session_id: SessionId,
        pub sequence_id: u32,
        pub slot: u32,
        pub highest_slot: u32,
        pub cache_this: bool,
    }

    #[derive(Copy)]
    pub struct SequenceResult {
        pub session_id: SessionId,
        pub sequence_id: u32,
        pub slot: u32,
        pub highest_slot: u32,
        pub target_highest_slot: u32,
        pub status_flags: u32,
    }

    pub struct FreeStateIdArgs {
        pub stateid: StateId,
    }

    pub struct TestStateIdArgs {
        pub stateids: Vec<StateId>,
    }

    pub struct TestStateIdResult {
        pub statuses: Vec<Status>,
    }
}

xdr_union! {
    /// A credential that the server may use for callbacks.
    pub enum CallbackSecurity {
        None = 0,
        Sys(credential: AuthSys) = 1,
        Gss(handles: GssCallbackHandles) = 6,
    }
}

xdr_codes! {
    /// The channels to which a client asks to bind a connection.
    pub struct ChannelDirection {
        FORE = 1,
        BACK = 2,
        FORE_OR_BOTH = 3,
        BACK_OR_BOTH = 7,
    }
}

xdr_enum! {
    /// The channels to which the server bound a connection.
    pub enum BoundDirection {
        Fore = 1,
        Back = 2,
        Both = 3,
    }
}
