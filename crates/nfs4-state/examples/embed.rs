//! A server's use of the state manager, with memory for a disk and function calls for a network:
//! an open, a recall, a lock, and a restart after which the lock is reclaimed.

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use nfs4_state::*;

const FILE: FileKey = FileKey {
    fs: 1,
    inode: 2,
    generation: 0,
};
const CONNECTION: ConnectionId = ConnectionId(1);
/// A real server reads a monotonic clock, and calls `tick` once a second.
const NOW: Time = Time::from_millis(0);

struct Server {
    state: StateManager<Self>,
    disk: Vec<ClientRecord>,
}

impl Host for Server {
    type File = ();
    type Reply = ();
    type Channel = ();
    type Handle = &'static str;
    type Delegation = ();

    fn health((): &()) -> ChannelHealth {
        ChannelHealth::Up
    }
}

/// Runs an operation, and does the work of the task that a real server has for effects.
fn run<T>(
    state: &StateManager<Server>,
    disk: &mut Vec<ClientRecord>,
    operation: impl Future<Output = T>,
) -> T {
    let mut operation = pin!(operation);
    loop {
        let progress = operation
            .as_mut()
            .poll(&mut Context::from_waker(Waker::noop()));
        while let Some(effect) = state.take_effect() {
            match effect {
                Effect::Store(change, receipt) => {
                    let (RecordChange::Insert(record) | RecordChange::Remove(record)) = &change;
                    disk.retain(|it| (&it.name, it.sessions) != (&record.name, record.sessions));
                    if let RecordChange::Insert(record) = change {
                        disk.push(record);
                    }
                    receipt.confirm();
                }
                Effect::Recall(recall) => println!("  CB_RECALL of {}", recall.handle),
                Effect::GraceEnded => println!("  the grace period ends"),
                Effect::RecallAny { .. } | Effect::NotifyLock { .. } => println!("  a callback"),
                Effect::Lapsed { .. } | Effect::Notice(_) => {}
                Effect::TearDown(_) | Effect::UpdateMirror(_) => {
                    unreachable!("this server defers no work")
                }
            }
        }
        if let Poll::Ready(output) = progress {
            return output;
        }
    }
}

impl Server {
    fn start(epoch: u32, disk: Vec<ClientRecord>) -> Self {
        // A real server draws the seed at random.
        let config = Config::new(epoch, [0; 16]);
        let previous = PreviousRun::new(disk.clone(), config.lease);
        let state = StateManager::recover(config, previous, NOW);
        Self { state, disk }
    }

    /// EXCHANGE_ID, CREATE_SESSION and SEQUENCE. The rest is one long COMPOUND in that slot.
    fn connect(&self, name: &str) -> Result<Slot<Self>> {
        let owner = ClientOwner {
            name: name.as_bytes(),
            verifier: Verifier([1; 8]),
        };
        let principal = Principal::new(b"root");
        let exchanged = self.state.exchange_id(owner, &principal, false, NOW)?;
        let limits = self.state.config().channel_limits;
        let creation = CreateSession {
            client: exchanged.client,
            sequence: exchanged.sequence,
            fore: limits,
            back: limits,
            connection: CONNECTION,
            back_channel: true,
            channel: (),
        };
        let request = Sequence {
            session: self
                .state
                .create_session(creation, &principal, NOW)?
                .session,
            sequence: 1,
            slot: 0,
            highest_slot: 0,
            cache_this: false,
            connection: CONNECTION,
            request_size: 200,
            operations: 8,
            digest: 0,
        };
        match self.state.sequence(request, NOW)? {
            Sequenced::New(slot) => Ok(slot),
            _ => unreachable!("a slot's first request is no retry"),
        }
    }

    fn reclaim_complete(&mut self, slot: &Slot<Self>) -> Result<()> {
        run(
            &self.state,
            &mut self.disk,
            self.state.reclaim_complete(slot),
        )
    }

    /// Gives the open's stateid, and that of a delegation if a new open got one.
    fn open(&mut self, slot: &Slot<Self>, claim: Claim) -> Result<(StateId, Option<StateId>)> {
        let state = &self.state;
        run(state, &mut self.disk, async {
            let pending = state.admit_open(slot, b"owner", claim).await?;
            let share = Share::new(Modes::BOTH, Modes::NONE);
            let reservation = state.reserve(&pending, FILE, share).await?;
            // Here a real server opens the file.
            let delegation = (claim == Claim::New)
                .then(|| {
                    state.offer_delegation(&pending, &reservation, LockKind::Write, &"notes.txt")
                })
                .and_then(|offer| offer.ok()?.grant(()));
            Ok((reservation.commit().stateid, delegation))
        })
    }

    /// Says whether the lock was granted.
    fn lock(&mut self, slot: &Slot<Self>, open: StateId, reclaim: bool) -> Result<bool> {
        let locker = Locker::New {
            open,
            owner: b"process",
        };
        let request = LockRequest {
            file: FILE,
            range: Range::ALL,
            kind: LockKind::Write,
            reclaim,
            blocking: None,
        };
        let locked = run(
            &self.state,
            &mut self.disk,
            self.state.lock(slot, locker, &request),
        )?;
        Ok(matches!(locked, Locked::Granted(_)))
    }
}

fn main() -> Result<()> {
    let mut server = Server::start(1, Vec::new());
    let (alice, bob) = (server.connect("alice")?, server.connect("bob")?);
    server.reclaim_complete(&alice)?;
    server.reclaim_complete(&bob)?;

    println!("Alice opens the file and gets a delegation, which Bob's open recalls.");
    let (open, delegation) = server.open(&alice, Claim::New)?;
    assert_eq!(server.open(&bob, Claim::New), Err(Error::Delay));

    println!("She sends her lock to the server and returns the delegation.");
    assert!(server.lock(&alice, open, false)?);
    let delegation = delegation.expect("nobody else had the file open");
    server.state.return_delegation(&alice, delegation, FILE)?;
    server.open(&bob, Claim::New)?;

    println!("The server restarts. Bob has to wait while Alice reclaims.");
    let mut server = Server::start(2, server.disk.clone());
    let (alice, bob) = (server.connect("alice")?, server.connect("bob")?);
    server.reclaim_complete(&bob)?;
    assert_eq!(server.open(&bob, Claim::New), Err(Error::Grace));
    let (open, _) = server.open(&alice, Claim::Reclaim)?;
    assert!(server.lock(&alice, open, true)?);
    server.reclaim_complete(&alice)?;

    let (open, _) = server.open(&bob, Claim::New)?;
    assert!(!server.lock(&bob, open, false)?);
    println!("The lock is still hers.");
    Ok(())
}

#[test]
fn runs() -> Result<()> {
    main()
}
