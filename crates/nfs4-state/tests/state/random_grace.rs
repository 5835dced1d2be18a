//! Random requests around crashes: nothing that early grace admits may contradict a later reclaim.

use std::cell::Cell;
use std::collections::VecDeque;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::fixture::*;
use crate::seeded;

const NAMES: [&str; 4] = ["a", "b", "c", "d"];
/// So few that no lease runs out within one life of the server.
const MOST_STEPS: usize = 25;
const PAUSE: u64 = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Open(Share),
    Lock(LockKind),
    Delegation(LockKind),
}

impl State {
    fn share(self) -> Share {
        match self {
            Self::Open(share) => share,
            Self::Lock(LockKind::Read) | Self::Delegation(LockKind::Read) => READ,
            Self::Lock(LockKind::Write) | Self::Delegation(LockKind::Write) => BOTH,
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum Action {
    Take(FileKey, State),
    Io(FileKey, Modes),
    Pause,
}

/// What a client has been granted, in order.
type Held = Vec<(FileKey, State)>;

fn note(held: &mut Held, file: FileKey, granted: State) {
    for (on, state) in &mut *held {
        // A lock replaces its owner's earlier one.
        if *on == file && matches!((*state, granted), (State::Lock(_), State::Lock(_))) {
            *state = State::Open(state.share());
        }
    }
    held.push((file, granted));
}

fn actions() -> impl Strategy<Value = Action> {
    let files = || select(vec![file(1), file(2), file(3)]);
    let kinds = || select(vec![LockKind::Read, LockKind::Write]);
    let denying = [Modes::READ, Modes::WRITE].map(|deny| Share::new(Modes::BOTH, deny));
    let states = prop_oneof![
        3 => select(vec![READ, WRITE]).prop_map(State::Open),
        1 => select(denying.to_vec()).prop_map(State::Open),
        2 => kinds().prop_map(State::Lock),
        3 => kinds().prop_map(State::Delegation),
    ];
    prop_oneof![
        4 => (files(), states).prop_map(|(file, state)| Action::Take(file, state)),
        2 => (files(), select(vec![Modes::READ, Modes::WRITE])).prop_map(|(file, io)| Action::Io(file, io)),
        1 => Just(Action::Pause),
    ]
}

/// A lock or a delegation comes with an open, which is all that may be granted.
fn take(peer: &Peer<'_>, file: FileKey, state: State, claim: Claim) -> Option<State> {
    let share = state.share();
    let open = (file, share, claim);
    let is_whole = match state {
        State::Open(_) => peer.claim(file, share, claim).map(|_| true).ok()?,
        State::Lock(kind) => {
            let request = LockRequest {
                file,
                reclaim: claim == Claim::Reclaim,
                ..lock_request(Range::ALL, kind)
            };
            let open = peer.claim(file, share, claim).ok()?;
            matches!(peer.lock(open, &request), Ok(Ok(_)))
        }
        State::Delegation(kind) => peer.open_delegated("owner", open, kind).ok()?.1.is_ok(),
    };
    peer.server.settle();
    Some(if is_whole { state } else { State::Open(share) })
}

fn forbids(state: State, io: Modes) -> bool {
    match (state, io) {
        (State::Open(share), _) => share.deny.contains(io),
        (State::Delegation(kind), _) => kind == LockKind::Write || io == Modes::WRITE,
        (State::Lock(_), _) => false,
    }
}

/// A client's steps go to its reclaims first. Gives how many of the others were granted in grace.
fn live(server: &Server, held: &mut [Held; 4], steps: &[(usize, Action)]) -> usize {
    let mut lost = held.clone().map(VecDeque::from);
    let mut peers: [Option<Peer<'_>>; 4] = Default::default();
    let mut granted_early = 0;
    for &(who, action) in steps {
        let peer = peers[who].get_or_insert_with(|| server.returning(Minor::V41, NAMES[who]));
        if let Some((file, state)) = lost[who].pop_front() {
            let back = take(peer, file, state, Claim::Reclaim);
            assert_eq!(back, Some(state), "{who} on {file:?}");
            continue;
        }
        assert!(matches!(
            peer.complete(),
            Ok(()) | Err(Error::CompleteAlready)
        ));
        let is_granted = match action {
            Action::Take(file, state) => {
                let taken = take(peer, file, state, Claim::New);
                taken
                    .inspect(|&it| note(&mut held[who], file, it))
                    .is_some()
            }
            Action::Io(file, io) => {
                let is_granted = peer.io(StateId::ANONYMOUS, file, io).is_ok();
                let mut awaited = lost.iter().flatten();
                assert!(!is_granted || !awaited.any(|&(on, it)| on == file && forbids(it, io)));
                is_granted
            }
            Action::Pause => {
                server.pass(PAUSE);
                false
            }
        };
        granted_early += usize::from(is_granted && server.state.in_grace());
    }
    granted_early
}

#[test]
fn every_reclaim_succeeds_whatever_was_admitted_before_it() {
    let mut runner = seeded::runner(5, 400, 4000);
    let lives = vec(vec((0..NAMES.len(), actions()), 0..MOST_STEPS), 2..5);
    let granted_early = Cell::new(0);
    let result = runner.run(&lives, |lives| {
        let mut server = Server::new().restart_with(|config| config.early_grace = true);
        let mut held = Default::default();
        for steps in lives {
            granted_early.set(granted_early.get() + live(&server, &mut held, &steps));
            server = server.restart();
        }
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));
    // A server that admitted nothing would pass too.
    assert!(granted_early.get() > 100, "{granted_early:?}");
}
