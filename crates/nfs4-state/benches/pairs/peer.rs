//! A 4.1 client with one session.

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use nfs4_state::*;

pub const NOW: Time = Time::from_millis(0);
const CONNECTION: ConnectionId = ConnectionId(1);

pub struct Server;

impl Host for Server {
    type File = ();
    type Reply = ();
    type Channel = ();
    type Handle = ();
    type Delegation = ();
}

/// Unrelated operations never wait for each other, so one poll is enough.
pub fn complete<T>(operation: impl Future<Output = Result<T>>) -> T {
    match pin!(operation).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(outcome) => outcome.unwrap(),
        Poll::Pending => panic!("the operation had to wait"),
    }
}

#[derive(Clone, Copy)]
pub struct Peer(SessionId);

impl Peer {
    /// EXCHANGE_ID, CREATE_SESSION, and RECLAIM_COMPLETE in the last slot.
    pub fn connect(state: &StateManager<Server>, name: &str) -> Self {
        let owner = ClientOwner {
            name: name.as_bytes(),
            verifier: Verifier([1; 8]),
        };
        let principal = Principal::new(b"root");
        let exchanged = state.exchange_id(owner, &principal, false, NOW).unwrap();
        let limits = state.config().channel_limits;
        let creation = CreateSession {
            client: exchanged.client,
            sequence: exchanged.sequence,
            fore: limits,
            back: limits,
            connection: CONNECTION,
            back_channel: false,
            channel: (),
        };
        let created = state.create_session(creation, &principal, NOW).unwrap();
        let peer = Self(created.session);
        complete(state.reclaim_complete(&peer.sequence(state, limits.max_requests - 1, 1)));
        peer
    }

    pub fn sequence(self, state: &StateManager<Server>, slot: u32, sequence: u32) -> Slot<Server> {
        let request = Sequence {
            session: self.0,
            sequence,
            slot,
            highest_slot: slot,
            cache_this: false,
            connection: CONNECTION,
            request_size: 200,
            operations: 4,
            digest: sequence.into(),
        };
        match state.sequence(request, NOW) {
            Ok(Sequenced::New(slot)) => slot,
            _ => panic!("the request was not taken for a new one"),
        }
    }
}
