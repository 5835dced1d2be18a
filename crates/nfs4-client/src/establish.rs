//! Getting a client ID, and from 4.1 a session.

use std::hash::{BuildHasher, RandomState};
use std::net::{Ipv4Addr, SocketAddr};

use bytes::Bytes;
use nfs4_wire::flags::create_session;
use nfs4_wire::rpc::Credential;
use nfs4_wire::{
    CallbackSecurity, ChannelAttrs, ClientId, ClientOwner, CompoundArgs, CreateSessionArgs,
    CreateSessionResult, ExchangeIdArgs, ExchangeIdResult, NetAddr, Op, SetClientIdArgs,
    SetClientIdConfirmArgs, SetClientIdResult, StateProtectArgs, Verifier,
};

use crate::{
    CALLBACK_PROGRAM, CallbackListener, ConnectOptions, Connection, Error, Reply, Result, Session,
};

/// A payload of 1 MiB and the operations around it.
const MAX_MESSAGE: u32 = (1 << 20) + 4096;

const BACK_CHANNEL: ChannelAttrs = ChannelAttrs {
    header_pad_size: 0,
    max_request_size: 8192,
    max_response_size: 8192,
    max_response_size_cached: 0,
    max_operations: 4,
    max_requests: 16,
    rdma_ird: None,
};

/// Who a [`Client`](crate::Client) is, and what it asks for.
///
/// Connecting again with the same options is the same client after a server restart; with another
/// verifier it is that client after its own reboot.
#[derive(Debug, Clone)]
pub struct ClientOptions {
    pub minor: u32,
    pub name: Bytes,
    pub verifier: Verifier,
    pub credential: Credential,
    pub connect: ConnectOptions,
    /// Requests go round robin over this many connections.
    pub connections: usize,
    /// The slots are its `max_requests`. The server may grant less.
    pub fore_channel: ChannelAttrs,
    /// Offer a callback path, without which a server grants no delegation.
    pub callbacks: bool,
    /// Send RECLAIM_COMPLETE at once. Turn it off to reclaim.
    pub reclaim_complete: bool,
}

impl ClientOptions {
    /// A client with a random name that calls as root, on one connection, with no callback path.
    pub fn minor(minor: u32) -> Self {
        let random = RandomState::new().hash_one(());
        Self {
            minor,
            name: format!("nfs4-client {random:016x}").into(),
            verifier: random.to_be_bytes(),
            credential: Credential::sys(0, 0),
            connect: ConnectOptions::default(),
            connections: 1,
            fore_channel: ChannelAttrs {
                header_pad_size: 0,
                max_request_size: MAX_MESSAGE,
                max_response_size: MAX_MESSAGE,
                max_response_size_cached: 2048,
                max_operations: 64,
                max_requests: 64,
                rdma_ird: None,
            },
            callbacks: false,
            reclaim_complete: true,
        }
    }

    #[must_use]
    pub fn named(mut self, name: impl Into<Bytes>) -> Self {
        self.name = name.into();
        self
    }

    #[must_use]
    pub fn user(mut self, uid: u32, gid: u32) -> Self {
        self.credential = Credential::sys(uid, gid);
        self
    }

    #[must_use]
    pub fn slots(mut self, slots: u32) -> Self {
        self.fore_channel.max_requests = slots;
        self
    }

    #[must_use]
    pub fn with_callbacks(mut self) -> Self {
        self.callbacks = true;
        self
    }

    /// Leaves RECLAIM_COMPLETE to the caller.
    #[must_use]
    pub fn reclaiming(mut self) -> Self {
        self.reclaim_complete = false;
        self
    }

    /// The same client with a new verifier.
    #[must_use]
    pub fn rebooted(mut self) -> Self {
        let next = u64::from_be_bytes(self.verifier).wrapping_add(1);
        self.verifier = next.to_be_bytes();
        self
    }

    pub fn owner(&self) -> ClientOwner {
        ClientOwner {
            verifier: self.verifier,
            id: self.name.clone(),
        }
    }

    async fn call(&self, connection: &Connection, op: impl Into<Op>) -> Result<Reply> {
        let args = CompoundArgs::new(self.minor, vec![op.into()]);
        Reply::check(connection.compound(&self.credential, &args).await?)
    }
}

/// A client ID, with its session or its 4.0 callback listener.
#[derive(Debug)]
pub(crate) struct Identity {
    pub(crate) options: ClientOptions,
    pub(crate) client_id: ClientId,
    pub(crate) session: Option<Session>,
    pub(crate) listener: Option<CallbackListener>,
}

impl Identity {
    pub(crate) async fn establish(connection: &Connection, options: ClientOptions) -> Result<Self> {
        match options.minor {
            0 => Self::set_client_id(connection, options).await,
            _ => Self::create_session(connection, options).await,
        }
    }

    async fn set_client_id(connection: &Connection, options: ClientOptions) -> Result<Self> {
        let mut listener = None;
        let mut callback_address = SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0));
        if options.callbacks {
            let local = connection.local_address().ip();
            let bound = CallbackListener::bind(local, connection.callbacks().clone()).await;
            callback_address = listener.insert(bound.map_err(Error::Listen)?).address();
        }
        let args = SetClientIdArgs {
            client: options.owner(),
            callback_program: CALLBACK_PROGRAM,
            callback_address: NetAddr::tcp(callback_address),
            callback_ident: 1,
        };
        let &SetClientIdResult { client_id, confirm } =
            options.call(connection, args).await?.get()?;
        let args = SetClientIdConfirmArgs { client_id, confirm };
        options.call(connection, args).await?;
        Ok(Self {
            options,
            client_id,
            session: None,
            listener,
        })
    }

    async fn create_session(connection: &Connection, options: ClientOptions) -> Result<Self> {
        let args = ExchangeIdArgs {
            client: options.owner(),
            flags: 0,
            state_protect: StateProtectArgs::None,
            implementation: None,
        };
        let exchanged: ExchangeIdResult = options.call(connection, args).await?.get().cloned()?;
        let client_id = exchanged.client_id;
        let args = CreateSessionArgs {
            client_id,
            sequence_id: exchanged.sequence_id,
            flags: if options.callbacks {
                create_session::CONN_BACK_CHAN
            } else {
                0
            },
            fore_channel: options.fore_channel,
            back_channel: BACK_CHANNEL,
            callback_program: CALLBACK_PROGRAM,
            callback_security: vec![CallbackSecurity::None],
        };
        let created: CreateSessionResult = options.call(connection, args).await?.get().cloned()?;
        let granted = created.fore_channel.max_requests;
        let slots = granted.min(options.fore_channel.max_requests);
        if slots == 0 {
            return Err(Error::BadReply("the session has no slots".into()));
        }
        let session = Some(Session::new(exchanged, created, slots as usize));
        Ok(Self {
            options,
            client_id,
            session,
            listener: None,
        })
    }
}
