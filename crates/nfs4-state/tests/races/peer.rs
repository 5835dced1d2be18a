//! Clients, whose every method is one whole request.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::server::*;

pub const READ: Share = Share::new(Modes::READ, Modes::NONE);
pub const WRITE: Share = Share::new(Modes::WRITE, Modes::NONE);
pub const BOTH: Share = Share::new(Modes::BOTH, Modes::NONE);
pub const EXCLUSIVE: Share = Share::new(Modes::BOTH, Modes::BOTH);
pub const FILE: FileKey = FileKey {
    fs: 1,
    inode: 1,
    generation: 1,
};
pub const OTHER: FileKey = FileKey { inode: 2, ..FILE };
pub const CONNECTION: ConnectionId = ConnectionId(1);
const ATTRS: ChannelAttrs = ChannelAttrs {
    max_request_size: 8192,
    max_response_size: 8192,
    max_response_size_cached: 4096,
    max_operations: 16,
    max_requests: 16,
};

pub fn named(name: &str, boot: u8) -> ClientOwner<'_> {
    ClientOwner {
        name: name.as_bytes(),
        verifier: Verifier([boot; 8]),
    }
}

pub fn through(open: StateId) -> Locker<'static> {
    Locker::New {
        open,
        owner: b"locker",
    }
}

impl Server {
    pub fn exchange_id(&self, name: &str, boot: u8) -> ClientId {
        let exchanged = self
            .state
            .exchange_id(named(name, boot), &principal(), false, self.now());
        exchanged.unwrap().client
    }

    pub fn create_session(&self, client: ClientId) -> Result<Peer<'_>> {
        let request = CreateSession {
            client,
            sequence: 1,
            fore: ATTRS,
            back: ATTRS,
            connection: CONNECTION,
            back_channel: true,
            channel: (),
        };
        let created = self
            .state
            .create_session(request, &principal(), self.now())?;
        Ok(Peer {
            server: self,
            id: client,
            session: created.session,
            file: FILE,
            next_slot: AtomicU32::new(0),
        })
    }

    /// A 4.1 client that has not sent RECLAIM_COMPLETE.
    pub fn reclaiming(&self, name: &str) -> Peer<'_> {
        self.create_session(self.exchange_id(name, 1)).unwrap()
    }

    pub fn peer(&self, name: &str) -> Peer<'_> {
        let peer = self.reclaiming(name);
        peer.reclaim_complete();
        peer
    }

    pub fn client_4_0(&self, name: &str) -> ClientId {
        let proposal = self
            .state
            .setclientid(named(name, 1), &principal(), (), self.now());
        let Ok((client, confirm)) = proposal else {
            panic!("the name is in use");
        };
        self.state
            .setclientid_confirm(client, confirm, &principal(), self.now())
            .unwrap();
        client
    }

    /// An owner's first OPEN, or a retry of it.
    pub fn open_4_0(&self, client: ClientId, claim: Claim) -> Result<StateId> {
        self.open_file_4_0(client, 1, FILE, claim)
    }

    pub fn open_file_4_0(
        &self,
        client: ClientId,
        seqid: u32,
        file: FileKey,
        claim: Claim,
    ) -> Result<StateId> {
        let state = &self.state;
        self.wait(async {
            let turn = match state
                .begin_open(client, b"owner", seqid, self.now())
                .await?
            {
                SeqidOutcome::New(turn) => turn,
                SeqidOutcome::Replay(stateid) => return Ok(stateid),
            };
            let admission = state.admit_open(&turn, b"owner", claim).await?;
            let stateid = state
                .reserve(&admission, file, BOTH)
                .await?
                .commit()
                .stateid;
            turn.finish(0, stateid);
            Ok(stateid)
        })
    }

    /// Runs a 4.0 operation that has a stateid and a seqid.
    pub fn with_seqid(
        &self,
        stateid: StateId,
        seqid: u32,
        operation: impl AsyncFnOnce(&SeqidGuard<Test>) -> Result<StateId>,
    ) -> StateId {
        let begun = self.wait(self.state.begin_stateid(stateid, seqid, self.now()));
        let Ok(SeqidOutcome::New(turn)) = begun else {
            panic!("the request was not taken for a new one");
        };
        let stateid = self.wait(operation(&turn)).unwrap();
        turn.finish(0, stateid);
        stateid
    }
}

/// A 4.1 client. Each request takes a new slot, so any two can race.
pub struct Peer<'a> {
    server: &'a Server,
    pub id: ClientId,
    pub session: SessionId,
    /// The file that its requests are for.
    pub file: FileKey,
    next_slot: AtomicU32,
}

impl Peer<'_> {
    /// Sends the first request of a slot, or a retry of it.
    pub fn sequence(&self, slot: u32) -> Result<Sequenced<Test>> {
        let request = Sequence {
            session: self.session,
            sequence: 1,
            slot,
            highest_slot: slot,
            cache_this: false,
            connection: CONNECTION,
            request_size: 200,
            operations: 3,
            digest: 0,
        };
        self.server.state.sequence(request, self.server.now())
    }

    pub fn slot(&self) -> Result<Slot<Test>> {
        match self.sequence(self.next_slot.fetch_add(1, Relaxed))? {
            Sequenced::New(slot) => Ok(slot),
            _ => panic!("taken for a retry"),
        }
    }

    /// The same client, on other slots.
    pub fn same_client(&self) -> Self {
        let next_slot = AtomicU32::new(ATTRS.max_requests / 2);
        Self { next_slot, ..*self }
    }

    pub fn reclaim_complete(&self) {
        let slot = self.slot().unwrap();
        self.server
            .wait(self.server.state.reclaim_complete(&slot))
            .unwrap();
    }

    /// An OPEN up to its reservation, with which `finish` does as it likes.
    pub fn open_with<T>(
        &self,
        claim: Claim,
        share: Share,
        finish: impl FnOnce(&PendingOpen<'_, Test>, Reservation<Test>) -> T,
    ) -> Result<T> {
        let (state, slot) = (&self.server.state, self.slot()?);
        self.server.wait(async {
            let admission = state.admit_open(&slot, b"owner", claim).await?;
            let reservation = state.reserve(&admission, self.file, share).await?;
            Ok(finish(&admission, reservation))
        })
    }

    pub fn open(&self, share: Share) -> Result<StateId> {
        self.open_with(Claim::New, share, |_, it| it.commit().stateid)
    }

    pub fn reclaim(&self, share: Share) -> Result<StateId> {
        self.open_with(Claim::Reclaim, share, |_, it| it.commit().stateid)
    }

    /// Opens for reading, and gives the delegation if one is granted.
    pub fn open_delegated(&self) -> Option<StateId> {
        self.claim_delegated(Claim::New)
    }

    pub fn claim_delegated(&self, claim: Claim) -> Option<StateId> {
        let state = &self.server.state;
        let opened = self.open_with(claim, READ, |admission, reservation| {
            let offer = state.offer_delegation(admission, &reservation, LockKind::Read, &());
            let delegation = offer.ok().and_then(|offer| offer.grant(()));
            reservation.commit();
            delegation
        });
        opened.unwrap()
    }

    pub fn close(&self, open: StateId) -> Result<StateId> {
        self.server
            .wait(self.server.state.close(&self.slot()?, open, self.file))
    }

    pub fn write(&self, stateid: StateId) -> Result<()> {
        let (server, slot) = (self.server, self.slot()?);
        server
            .state
            .check_io(&slot, stateid, self.file, Modes::WRITE)
            .map(drop)
    }

    fn write_lock(&self, range: Range) -> LockRequest<'static, Test> {
        LockRequest {
            file: self.file,
            range,
            kind: LockKind::Write,
            reclaim: false,
            blocking: None,
        }
    }

    /// Asks for a blocking write lock on the whole file.
    pub fn try_lock(&self, locker: Locker<'_>) -> Result<Locked> {
        let request = LockRequest {
            blocking: Some(&()),
            ..self.write_lock(Range::ALL)
        };
        self.server
            .wait(self.server.state.lock(&self.slot()?, locker, &request))
    }

    pub fn lock(&self, locker: Locker<'_>) -> Result<StateId> {
        match self.try_lock(locker)? {
            Locked::Granted(stateid) => Ok(stateid),
            Locked::Denied(_) => Err(Error::Denied),
        }
    }

    /// Write-locks every second byte, all in one request's slot.
    pub fn lock_ranges(&self, open: StateId, count: u64) -> StateId {
        let (server, slot) = (self.server, self.slot().unwrap());
        let locks = (0..count).map(|index| {
            let request = self.write_lock(Range::new(2 * index, 1).unwrap());
            server.wait(server.state.lock(&slot, through(open), &request))
        });
        match Vec::from_iter(locks).pop() {
            Some(Ok(Locked::Granted(stateid))) => stateid,
            _ => panic!("the last range was not locked"),
        }
    }

    /// Reclaims a write lock on the whole file.
    pub fn reclaim_lock(&self, open: StateId) -> Result<Locked> {
        let request = LockRequest {
            reclaim: true,
            ..self.write_lock(Range::ALL)
        };
        let (server, slot) = (self.server, self.slot()?);
        server.wait(server.state.lock(&slot, through(open), &request))
    }

    pub fn unlock(&self, lock: StateId) -> Result<StateId> {
        self.server
            .state
            .unlock(&self.slot()?, lock, self.file, Range::ALL)
    }

    /// A lock stateid that holds nothing.
    pub fn idle_lock(&self, open: StateId) -> StateId {
        self.unlock(self.lock(through(open)).unwrap()).unwrap()
    }
}
