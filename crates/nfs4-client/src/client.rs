use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use nfs4_wire::rpc::Credential;
use nfs4_wire::{
    ClientId, CompoundArgs, CompoundResult, DestroyClientIdArgs, DestroySessionArgs, Encode, Op,
    OpCode, OpResult, ReclaimCompleteArgs, RenewArgs, SequenceArgs, SequenceResult, StateOwner,
    Status, Writer,
};

use crate::establish::Identity;
use crate::transport::skip_reply_header;
use crate::{Callbacks, ClientOptions, Connection, Error, PendingReply, Reply, Result, Session};

/// An established client in any minor version, calling as one user. Clones share the client ID.
#[derive(Debug, Clone)]
pub struct Client {
    identity: Arc<Identity>,
    route: Arc<Route>,
    credential: Credential,
}

#[derive(Debug)]
struct Route {
    connections: Vec<Connection>,
    next_index: AtomicUsize,
}

impl Route {
    fn new(connections: Vec<Connection>) -> Arc<Self> {
        Arc::new(Self {
            connections,
            next_index: AtomicUsize::new(0),
        })
    }

    fn next(&self) -> &Connection {
        match &self.connections[..] {
            [only] => only,
            all => &all[self.next_index.fetch_add(1, Relaxed) % all.len()],
        }
    }
}

impl Client {
    pub async fn connect(server: SocketAddr, options: ClientOptions) -> Result<Self> {
        let callbacks = Callbacks::default();
        let mut connections = Vec::new();
        for _ in 0..options.connections.max(1) {
            let connect = Connection::connect_sharing(server, options.connect, callbacks.clone());
            connections.push(connect.await?);
        }
        let client = Self {
            credential: options.credential.clone(),
            identity: Arc::new(Identity::establish(&connections[0], options).await?),
            route: Route::new(connections),
        };
        if client.options().reclaim_complete {
            // The client's earlier session may have sent it already.
            match client.reclaim_complete().await {
                Err(error) if error.status() == Some(Status::COMPLETE_ALREADY) => {}
                outcome => outcome?,
            }
        }
        Ok(client)
    }

    /// The same client, calling as another user.
    #[must_use]
    pub fn as_user(&self, uid: u32, gid: u32) -> Self {
        self.with_credential(Credential::sys(uid, gid))
    }

    #[must_use]
    pub fn with_credential(&self, credential: Credential) -> Self {
        Self {
            credential,
            ..self.clone()
        }
    }

    /// The same client and session, on this connection alone.
    #[must_use]
    pub fn over(&self, connection: Connection) -> Self {
        Self {
            route: Route::new(vec![connection]),
            ..self.clone()
        }
    }

    /// The same client and session, on a new connection that is bound to no back channel.
    pub async fn reconnect(&self) -> Result<Self> {
        let (server, callbacks) = (self.connection().server_address(), self.callbacks().clone());
        let connect = Connection::connect_sharing(server, self.options().connect, callbacks);
        Ok(self.over(connect.await?))
    }

    pub fn options(&self) -> &ClientOptions {
        &self.identity.options
    }

    pub fn minor(&self) -> u32 {
        self.options().minor
    }

    pub fn client_id(&self) -> ClientId {
        self.identity.client_id
    }

    pub fn credential(&self) -> &Credential {
        &self.credential
    }

    /// `None` in 4.0.
    pub fn session(&self) -> Option<&Session> {
        self.identity.session.as_ref()
    }

    /// The first connection, which carries the back channel.
    pub fn connection(&self) -> &Connection {
        &self.route.connections[0]
    }

    pub fn callbacks(&self) -> &Callbacks {
        self.connection().callbacks()
    }

    /// Where a 4.0 client with callbacks listens.
    pub fn callback_address(&self) -> Option<SocketAddr> {
        Some(self.identity.listener.as_ref()?.address())
    }

    pub fn state_owner(&self, name: impl Into<Bytes>) -> StateOwner {
        StateOwner {
            client_id: self.client_id(),
            owner: name.into(),
        }
    }

    /// Like [`compound`](Self::compound), but a status other than OK is an error.
    pub async fn run(&self, ops: impl AsRef<[Op]>) -> Result<Reply> {
        Reply::check(self.call(ops.as_ref()).await?)
    }

    /// Sends the operations, after SEQUENCE if there is a session. A successful SEQUENCE is taken
    /// off the results, so that they look alike in every minor version.
    pub async fn compound(&self, ops: impl AsRef<[Op]>) -> Result<CompoundResult> {
        self.call(ops.as_ref()).await
    }

    /// Sends the operations on the first connection with no SEQUENCE added.
    pub async fn bare_compound(&self, ops: impl Into<Vec<Op>>) -> Result<CompoundResult> {
        let args = CompoundArgs::new(self.minor(), ops.into());
        self.connection().compound(&self.credential, &args).await
    }

    pub async fn renew(&self) -> Result<()> {
        let client_id = self.client_id();
        match self.session() {
            Some(_) => self.run([]).await.map(drop),
            None => self.run([RenewArgs { client_id }.into()]).await.map(drop),
        }
    }

    /// Ends this client's reclaims. 4.0 has no way to say so, and nothing is sent.
    pub async fn reclaim_complete(&self) -> Result<()> {
        if self.session().is_some() {
            self.run([ReclaimCompleteArgs { one_fs: false }.into()])
                .await?;
        }
        Ok(())
    }

    /// Destroys the session and the client ID, as an unmount does. 4.0 has neither operation: its
    /// lease just runs out.
    pub async fn destroy(&self) -> Result<()> {
        if let Some(session) = self.session() {
            let (session_id, client_id) = (session.id(), self.client_id());
            let destroy_session = DestroySessionArgs { session_id };
            Reply::check(self.bare_compound([destroy_session.into()]).await?)?;
            let destroy_client = DestroyClientIdArgs { client_id };
            Reply::check(self.bare_compound([destroy_client.into()]).await?)?;
        }
        Ok(())
    }

    /// Every request builds and moves this future, so it holds as little as it can.
    pub(crate) async fn call(&self, ops: &[Op]) -> Result<CompoundResult> {
        let Some(session) = self.session() else {
            let record = self.send(None, ops).await?;
            return check_answers(ops, decode_reply(record, ops, None)?);
        };
        let mut slot = match session.try_take_slot() {
            Some(slot) => slot,
            None => Box::pin(session.take_slot()).await?,
        };
        slot.in_doubt = true;
        let pending = self.send(Some(slot.sequence(needs_caching(ops))), ops);
        let record = pending.await?;
        let mut sequence = None;
        let answer = decode_reply(record, ops, Some(&mut sequence));
        slot.in_doubt = matches!(answer, Err(Error::BadReply(_)));
        let compound = answer?;
        if let Some(sequence) = &sequence {
            slot.accept(sequence)?;
            check_answers(ops, compound)
        } else if compound.status.is_ok() {
            Err(Error::BadReply("it does not start with SEQUENCE".into()))
        } else {
            Ok(compound)
        }
    }

    fn send(&self, sequence: Option<SequenceArgs>, ops: &[Op]) -> PendingReply {
        let request = Request {
            minor: self.minor(),
            sequence,
            ops,
        };
        let connection = self.route.next();
        connection.send_compound(connection.next_xid(), &self.credential, &request)
    }
}

/// Decodes the reply to `ops`. A successful first SEQUENCE goes into `sequence`, if that is given.
fn decode_reply(
    record: Bytes,
    ops: &[Op],
    sequence: Option<&mut Option<SequenceResult>>,
) -> Result<CompoundResult> {
    let mut reader = skip_reply_header(record)?;
    let (status, tag, mut count): (_, _, u32) = (reader.get()?, reader.get()?, reader.get()?);
    let head = (u64::from(OpCode::SEQUENCE.0) << 32 | u64::from(Status::OK.0)).to_be_bytes();
    if let Some(sequence) = sequence
        && count > 0
        && reader.record()[reader.position()..].starts_with(&head)
    {
        let _head: u64 = reader.get()?;
        *sequence = Some(reader.get()?);
        count -= 1;
    }
    let mut results = Vec::with_capacity(ops.len());
    for _ in 0..count {
        results.push(reader.get()?);
    }
    reader.expect_end()?;
    Ok(CompoundResult {
        status,
        tag,
        results,
    })
}

/// A COMPOUND that borrows its operations.
struct Request<'a> {
    minor: u32,
    sequence: Option<SequenceArgs>,
    ops: &'a [Op],
}

impl Encode for Request<'_> {
    fn encode(&self, writer: &mut Writer) {
        writer.put_opaque(b"");
        writer.put(&self.minor);
        writer.put(&(self.ops.len() as u32 + u32::from(self.sequence.is_some())));
        if let Some(sequence) = self.sequence {
            writer.put(&OpCode::SEQUENCE);
            writer.put(&sequence);
        }
        self.ops.iter().for_each(|op| writer.put(op));
    }
}

/// Like the Linux client, asks for a cached reply for non-idempotent operations, unless it is
/// large.
fn needs_caching(ops: &[Op]) -> bool {
    use Op::*;
    let changes = |op: &Op| match op {
        Open(_) | OpenDowngrade(_) | Close(_) | Lock(_) | LockU(_) | DelegReturn(_) => true,
        Create(_) | Link(_) | Remove(_) | Rename(_) | SetAttr(_) | Write(_) => true,
        _ => matches!(op, SetXattr(_) | RemoveXattr(_)),
    };
    let is_bulky = |op: &Op| {
        matches!(
            op,
            Read(_) | ReadPlus(_) | ReadDir(_) | ReadLink | GetXattr(_) | ListXattrs(_)
        )
    };
    ops.iter().any(changes) && !ops.iter().any(is_bulky)
}

/// Checks that the results are those of the operations sent.
fn check_answers(ops: &[Op], compound: CompoundResult) -> Result<CompoundResult> {
    let results = &compound.results;
    let answers =
        |(op, result): (&Op, &OpResult)| [op.opcode(), OpCode::ILLEGAL].contains(&result.opcode());
    let stopped_early = results.len() < ops.len() && !compound.status.is_ok();
    if (results.len() == ops.len() || stopped_early) && ops.iter().zip(results).all(answers) {
        return Ok(compound);
    }
    let sent: Vec<_> = ops.iter().map(Op::opcode).collect();
    let answered: Vec<_> = results.iter().map(OpResult::opcode).collect();
    Err(Error::BadReply(format!(
        "{answered:?} does not answer {sent:?}"
    )))
}
