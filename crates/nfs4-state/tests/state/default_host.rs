//! A server that implements none of `Host`'s methods.

use crate::fixture::*;

struct Bare;

impl Host for Bare {
    type File = ();
    type Reply = ();
    type Channel = ();
    type Handle = ();
    type Delegation = ();
}

#[test]
fn it_grants_every_lock_at_once_and_offers_no_delegation() {
    let mut config = Config::new(1, [7; 16]);
    (config.mirror_locks, config.defer_long_work) = (true, true);
    let (state, now) = (StateManager::<Bare>::new(config), Time::default());
    let (id, verifier) = state.setclientid(named("a", 1), &user(1), (), now).unwrap();
    state
        .setclientid_confirm(id, verifier, &user(1), now)
        .unwrap();
    let new = |begun: Result<SeqidOutcome<Bare>>| match begun.unwrap() {
        SeqidOutcome::New(guard) => guard,
        SeqidOutcome::Replay(()) => panic!("taken for a retry"),
    };
    let open = |seqid| {
        let guard = new(ready(state.begin_open(id, b"owner", seqid, now)));
        let pending = ready(state.admit_open(&guard, b"owner", Claim::New)).unwrap();
        let reservation = ready(state.reserve(&pending, FILE, BOTH)).unwrap();
        let offer = state.offer_delegation(&pending, &reservation, LockKind::Read, &());
        assert_eq!(offer.err(), Some(Withheld::Resource));
        let stateid = reservation.commit().stateid;
        guard.finish(0, ());
        stateid
    };
    let unconfirmed = open(1_u32);
    let guard = new(ready(state.begin_stateid(unconfirmed, 2, now)));
    ready(state.open_confirm(&guard, unconfirmed, FILE)).unwrap();
    guard.finish(0, ());

    let (open, owner) = (open(3), b"locker");
    let mut guard = new(ready(state.begin_stateid(open, 4, now)));
    let lock_owner = LockOwner {
        client: id,
        name: owner[..].into(),
    };
    ready(state.join_lock_owner(&mut guard, &lock_owner, 1)).unwrap();
    let request = LockRequest {
        file: FILE,
        range: Range::ALL,
        kind: LockKind::Write,
        reclaim: false,
        blocking: None,
    };
    let requester = Requester::from(&guard).nonblocking();
    let locked = ready(state.lock(requester, Locker::New { open, owner }, &request));
    assert!(matches!(locked, Ok(Locked::Granted(_))));
    guard.finish(0, ());
    let guard = new(ready(state.begin_stateid(open, 5, now)));
    ready(state.close(Requester::from(&guard).nonblocking(), open, FILE)).unwrap();
    assert_eq!(state.clients().counts().files, 0);
}
