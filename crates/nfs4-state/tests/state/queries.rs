//! What a server can ask about a request or a delegation.

use std::pin::pin;
use std::sync::Arc;

use crate::fixture::*;

#[test]
fn a_slot_gives_its_client_and_its_session_s_limits() {
    let server = Server::new();
    let client = server.v41("a");
    let slot = client.slot(0);
    assert_eq!((slot.client_id(), *slot.limits()), (client.id, ATTRS));
}

#[test]
fn only_an_owner_s_first_open_of_a_file_is_its_first() {
    let server = Server::new();
    let peer = server.peer(Minor::V41, "a");
    let is_first = |owner| peer.open_with(owner, (FILE, READ, Claim::New), |_, it| it.is_first());
    let answers = ["one", "one", "two"].map(|owner| is_first(owner).unwrap().1);
    assert_eq!(answers, [true, false, true]);
}

#[test]
fn a_delegation_is_found_by_its_holder_s_stateid() {
    let server = Server::new();
    let [a, b] = ["a", "b"].map(|name| server.peer(Minor::V41, name));
    a.user.set(Some(7));
    let stateid = a.delegation(FILE, LockKind::Read, Claim::New).unwrap();
    let delegations = server.state.delegations();
    let get = |peer: &Peer| delegations.get(&peer.slot().unwrap(), stateid, FILE);
    let found = get(&a).unwrap();
    assert_eq!(*found.handle(), FILE.inode);
    assert!(Arc::ptr_eq(&found, &server.token));
    assert_eq!(get(&b).err(), Some(Error::BadStateId));
    assert_eq!(delegations.users(stateid), [7]);

    let permitted = |file| {
        let slot = a.slot().unwrap();
        let open = (server.state).admit_open(&slot, b"owner", Claim::Delegated(stateid));
        ready(open).unwrap().permitted_access(file, 7)
    };
    assert_eq!([FILE, OTHER].map(permitted), [Modes::READ, Modes::NONE]);
    a.give_back(stateid, FILE).unwrap();
    assert_eq!(delegations.users(stateid), [0; 0]);
}

#[test]
fn a_holder_is_late_a_second_after_the_time_of_the_request_that_recalled() {
    let server = Server::new();
    let [a, b] = ["a", "b"].map(|name| server.peer(Minor::V41, name));
    let stateid = a.delegation(FILE, LockKind::Read, Claim::New).unwrap();
    let is_late_after = |seconds| {
        server.pass(seconds);
        server.state.delegations().is_late_to_return(a.id)
    };
    let mut slot = b.slot().unwrap();
    server.advance(10);
    slot.set_time(server.now());
    assert_eq!(
        server.state.begin_name_change(&slot, FILE).err(),
        Some(Error::Delay)
    );
    assert_eq!([1, 1].map(is_late_after), [false, true]);
    a.give_back(stateid, FILE).unwrap();
    assert!(!is_late_after(0));
}

#[test]
fn a_lock_that_does_not_wait_is_never_worth_retrying() {
    let server = Server::new();
    let [a, b] = ["a", "b"].map(|name| server.peer(Minor::V41, name));
    let (open, _) = a.hold(Range::ALL, LockKind::Write);
    let request = lock_request(Range::ALL, LockKind::Write);
    let conflict = b
        .lock(b.open(BOTH).unwrap(), &request)
        .unwrap()
        .unwrap_err();
    a.close(open, FILE).unwrap();
    assert!(poll(pin!(conflict.worth_retrying())).is_pending());
}
