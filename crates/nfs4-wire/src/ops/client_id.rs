//! Establishing, renewing and destroying a client ID.

use bytes::Bytes;

use crate::{Bitmap, ClientId, NetAddr, OPAQUE_LIMIT, Time, Verifier};

xdr_struct! {
    /// How a client names itself (`nfs_client_id4`, `client_owner4`).
    pub struct ClientOwner {
        /// Changes when the client restarts.
        pub verifier: Verifier,
        pub id: Bytes [OPAQUE_LIMIT],
    }

    pub struct SetClientIdArgs {
        pub client: ClientOwner,
        pub callback_program: u32,
        pub callback_address: NetAddr,
        pub callback_ident: u32,
    }

    pub struct SetClientIdResult {
        pub client_id: ClientId,
        pub confirm: Verifier,
    }

    pub struct SetClientIdConfirmArgs {
        pub client_id: ClientId,
        pub confirm: Verifier,
    }

    pub struct RenewArgs {
        pub client_id: ClientId,
    }

    pub struct ExchangeIdArgs {
        pub client: ClientOwner,
        pub flags: u32,
        pub state_protect: StateProtectArgs,
        pub implementation: Option<ImplementationId>,
    }

    pub struct ExchangeIdResult {
        pub client_id: ClientId,
        pub sequence_id: u32,
        pub flags: u32,
        pub state_protect: StateProtectResult,
        pub server_owner: ServerOwner,
        pub server_scope: Bytes [OPAQUE_LIMIT],
        pub implementation: Option<ImplementationId>,
    }

    pub struct ServerOwner {
        pub minor_id: u64,
        pub major_id: Bytes [OPAQUE_LIMIT],
    }

    pub struct ImplementationId {
        pub domain: Bytes,
        pub name: Bytes,
        pub date: Time,
    }

    #[derive(Copy, Default)]
    pub struct StateProtectOps {
        pub must_enforce: Bitmap,
        pub must_allow: Bitmap,
    }

    pub struct SsvParameters {
        pub ops: StateProtectOps,
        pub hash_algorithms: Vec<Bytes>,
        pub encryption_algorithms: Vec<Bytes>,
        pub window: u32,
        pub gss_handle_count: u32,
    }

    pub struct SsvInfo {
        pub ops: StateProtectOps,
        pub hash_algorithm: u32,
        pub encryption_algorithm: u32,
        pub ssv_len: u32,
        pub window: u32,
        pub handles: Vec<Bytes>,
    }

    pub struct DestroyClientIdArgs {
        pub client_id: ClientId,
    }

    pub struct ReclaimCompleteArgs {
        pub one_fs: bool,
    }
}

xdr_union! {
    pub enum StateProtectArgs {
        None = 0,
        MachineCredential(ops: StateProtectOps) = 1,
        Ssv(parameters: SsvParameters) = 2,
    }

    pub enum StateProtectResult {
        None = 0,
        MachineCredential(ops: StateProtectOps) = 1,
        Ssv(info: SsvInfo) = 2,
    }
}
