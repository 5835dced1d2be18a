//! A server with a clock that tests move, and clients that speak to it in order.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};

pub use nfs4_state::*;

pub const LEASE: u64 = 90;
pub const READ: Share = Share::new(Modes::READ, Modes::NONE);
pub const WRITE: Share = Share::new(Modes::WRITE, Modes::NONE);
pub const BOTH: Share = Share::new(Modes::BOTH, Modes::NONE);
pub const EXCLUSIVE: Share = Share::new(Modes::BOTH, Modes::BOTH);
pub const FILE: FileKey = file(1);
pub const CONNECTION: ConnectionId = ConnectionId(1);
pub const ATTRS: ChannelAttrs = ChannelAttrs {
    max_request_size: 8192,
    max_response_size: 8192,
    max_response_size_cached: 4096,
    max_operations: 16,
    max_requests: 8,
};

pub const fn file(inode: u64) -> FileKey {
    FileKey {
        fs: 1,
        inode,
        generation: 1,
    }
}

pub fn user(uid: u8) -> Principal {
    Principal::new(&[uid])
}

pub fn named(name: &str, boot: u8) -> ClientOwner<'_> {
    ClientOwner {
        name: name.as_bytes(),
        verifier: Verifier([boot; 8]),
    }
}

pub fn poll<F: Future>(future: Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

/// Runs a future that must not wait, and that a multi-threaded runtime could run.
#[track_caller]
pub fn ready<F: Future + Send>(future: F) -> F::Output {
    match poll(pin!(future)) {
        Poll::Ready(output) => output,
        Poll::Pending => panic!("the operation waited"),
    }
}

#[track_caller]
pub fn turn(begun: Result<Begun<Test>>) -> Turn<Test> {
    match begun.unwrap() {
        Begun::Turn(turn) => turn,
        Begun::Replay(reply) => panic!("replayed {reply}"),
    }
}

pub struct Test;

impl Host for Test {
    type File = Arc<()>;
    type Reply = &'static str;
    type Channel = &'static str;
}

pub struct Server {
    pub state: StateManager<Test>,
    /// Each file's attachment is a clone of this.
    pub token: Arc<()>,
    seconds: AtomicU64,
}

impl Server {
    pub fn new() -> Self {
        Self::with_epoch(1000)
    }

    pub fn with_epoch(epoch: u32) -> Self {
        Self {
            state: StateManager::new(Config::new(epoch, [7; 16])),
            token: Arc::default(),
            seconds: AtomicU64::new(0),
        }
    }

    pub fn now(&self) -> Time {
        Time::from_millis(self.seconds.load(Relaxed) * 1000)
    }

    pub fn pass(&self, seconds: u64) -> Vec<ClientId> {
        self.seconds.fetch_add(seconds, Relaxed);
        self.state.tick(self.now()).expired
    }

    pub fn attachments(&self) -> usize {
        Arc::strong_count(&self.token) - 1
    }

    #[track_caller]
    pub fn assert_empty(&self) {
        assert_eq!(
            (self.state.counts(), self.attachments()),
            (Counts::default(), 0)
        );
    }

    pub fn propose(
        &self,
        owner: ClientOwner<'_>,
        uid: u8,
        callback: &'static str,
    ) -> (ClientId, Verifier) {
        match self
            .state
            .setclientid(owner, &user(uid), callback, self.now())
        {
            SetClientId::Proposed { client, confirm } => (client, confirm),
            SetClientId::InUse(address) => panic!("in use by {address}"),
        }
    }

    pub fn confirm(&self, (client, confirm): (ClientId, Verifier), uid: u8) -> Result<()> {
        self.state
            .setclientid_confirm(client, confirm, &user(uid), self.now())
    }

    pub fn v40(&self, name: &str) -> ClientId {
        let proposal = self.propose(named(name, 1), 1, "first");
        self.confirm(proposal, 1).unwrap();
        proposal.0
    }

    pub fn begin_open(&self, client: ClientId, seqid: u32) -> Result<Begun<Test>> {
        ready(self.state.begin_open(client, b"owner", seqid, self.now()))
    }

    pub fn begin(&self, stateid: StateId, seqid: u32) -> Result<Begun<Test>> {
        ready(self.state.begin_stateid(stateid, seqid, self.now()))
    }

    pub fn open40(&self, client: ClientId, seqid: u32, file: FileKey, share: Share) -> Opened {
        let turn = turn(self.begin_open(client, seqid));
        let reserved = self
            .state
            .reserve(OpenOwner::Turn(&turn), file, share, || self.token.clone());
        let opened = ready(reserved).unwrap().commit();
        turn.finish(0, "opened");
        opened
    }

    /// Opens `FILE` for a new owner, using its seqids 1 and 2.
    pub fn open_confirmed(&self, client: ClientId, share: Share) -> StateId {
        let stateid = self.open40(client, 1, FILE, share).stateid;
        let turn = turn(self.begin(stateid, 2));
        let stateid = ready(self.state.open_confirm(&turn, stateid, FILE)).unwrap();
        turn.finish(0, "confirmed");
        stateid
    }

    pub fn close40(&self, stateid: StateId, seqid: u32, file: FileKey) -> Result<StateId> {
        let turn = turn(self.begin(stateid, seqid));
        let result = ready(self.state.close(&turn, stateid, file));
        turn.finish(result.map_or_else(Error::code, |_| 0), "closed");
        result
    }

    pub fn io40(&self, stateid: StateId, io: Io) -> Result<()> {
        self.state
            .check_io(None, stateid, FILE, io, self.now())
            .map(drop)
    }

    pub fn exchange(&self, owner: ClientOwner<'_>, uid: u8, update: bool) -> Result<Exchanged> {
        self.state
            .exchange_id(owner, &user(uid), update, self.now())
    }

    pub fn create(&self, request: CreateSession<&'static str>, uid: u8) -> Result<SessionCreated> {
        self.state.create_session(request, &user(uid), self.now())
    }

    /// A 4.1 client that has not sent RECLAIM_COMPLETE.
    pub fn reclaiming(&self, name: &str) -> V41<'_> {
        let id = self.exchange(named(name, 1), 1, false).unwrap().client;
        let session = self.create(creation(id, 1), 1).unwrap().session;
        V41 {
            server: self,
            id,
            session,
            sequences: Default::default(),
        }
    }

    pub fn v41(&self, name: &str) -> V41<'_> {
        let client = self.reclaiming(name);
        self.state.reclaim_complete(&client.slot(7)).unwrap();
        client
    }
}

pub fn creation(client: ClientId, sequence: u32) -> CreateSession<&'static str> {
    CreateSession {
        client,
        sequence,
        fore: ATTRS,
        back: ATTRS,
        connection: CONNECTION,
        back_channel: None,
    }
}

pub struct V41<'a> {
    server: &'a Server,
    pub id: ClientId,
    pub session: SessionId,
    sequences: [AtomicU32; 8],
}

impl V41<'_> {
    pub fn request(&self, slot: u32, sequence: u32) -> Sequence {
        Sequence {
            session: self.session,
            sequence,
            slot,
            cache_this: true,
            connection: CONNECTION,
            request_size: 200,
            operations: 3,
            digest: 5,
        }
    }

    pub fn send(&self, request: Sequence) -> Result<Sequenced<Test>> {
        self.server.state.sequence(request, self.server.now())
    }

    pub fn slot(&self, slot: u32) -> Slot<Test> {
        let sequence = self.sequences[slot as usize].fetch_add(1, Relaxed) + 1;
        match self.send(self.request(slot, sequence)).unwrap() {
            Sequenced::New(slot) => slot,
            _ => panic!("taken for a retry"),
        }
    }

    pub async fn reserve(
        &self,
        slot: u32,
        owner: &str,
        file: FileKey,
        share: Share,
    ) -> Result<Reservation<Test>> {
        let slot = self.slot(slot);
        let owner = OpenOwner::Session(&slot, owner.as_bytes());
        self.server
            .state
            .reserve(owner, file, share, || self.server.token.clone())
            .await
    }

    pub fn open(&self, owner: &str, share: Share) -> Result<StateId> {
        Ok(ready(self.reserve(0, owner, FILE, share))?.commit().stateid)
    }

    pub fn downgrade(&self, stateid: StateId, share: Share) -> Result<StateId> {
        ready(
            self.server
                .state
                .open_downgrade(&self.slot(0), stateid, FILE, share),
        )
    }

    pub fn close(&self, stateid: StateId) -> Result<StateId> {
        ready(self.server.state.close(&self.slot(0), stateid, FILE))
    }

    pub fn io(&self, stateid: StateId, io: Io) -> Result<()> {
        self.server
            .state
            .check_io(Some(&self.slot(0)), stateid, FILE, io, self.server.now())
            .map(drop)
    }
}
