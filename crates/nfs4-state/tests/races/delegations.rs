//! Granting and ending a delegation against what conflicts with it.

use crate::peer::*;
use crate::server::*;

/// Fails without the withdrawal of an offer by a conflict.
#[test]
fn grant_against_recall() {
    explore(|server| {
        let peer = server.peer("a");
        let granted = peer.open_with(Claim::New, READ, |admission, reservation| {
            let offer = server
                .state
                .offer_delegation(admission, &reservation, LockKind::Read, &());
            let grant = || offer.unwrap().grant(());
            server
                .race(grant, || server.state.recall(FILE, server.now()))
                .0
        });
        assert_eq!(server.recalls(), granted.unwrap().as_slice());
    });
}

/// Fails without the withdrawal of an offer, or the second check in `Delegation::offer`.
#[test]
fn grant_against_a_conflicting_open() {
    explore(|server| {
        let (reader, writer) = (server.peer("a"), server.peer("b"));
        let (granted, opened) = server.race(|| reader.open_delegated(), || writer.open(WRITE));
        assert_eq!(opened.err(), granted.map(|_| Error::Delay));
        assert_eq!(server.recalls(), granted.as_slice());
    });
}

/// Fails without the withdrawal of an offer, or the second check in `Delegation::offer`.
#[test]
fn grant_against_remove() {
    explore(|server| {
        let peer = server.peer("a");
        let (granted, removing) = server.race(
            || peer.open_delegated(),
            || {
                server
                    .state
                    .begin_name_change(Requester::unsequenced(server.now()), FILE)
            },
        );
        assert_eq!(removing.err(), granted.map(|_| Error::Delay));
        assert_eq!(server.recalls(), granted.as_slice());
    });
}

fn give_back(server: &Server, peer: &Peer, delegation: StateId) -> Result<()> {
    server
        .state
        .return_delegation(&peer.slot()?, delegation, FILE)
}

/// Fails without the wait in `recalls_answered`.
#[test]
fn delegreturn_against_a_waiting_open() {
    explore(|server| {
        let (reader, writer) = (server.peer("a"), server.peer("b"));
        let delegation = reader.open_delegated().unwrap();
        assert_eq!(writer.open(WRITE), Err(Error::Delay));
        server.race(
            || give_back(server, &reader, delegation).unwrap(),
            || {
                server.wait(server.state.delegations().recalls_answered(FILE));
                writer.open(WRITE).unwrap();
            },
        );
        assert_eq!(server.recalls(), [delegation]);
    });
}

/// Fails without the second lookup in `return_delegation`.
#[test]
fn revocation_against_delegreturn() {
    explore(|server| {
        let peer = server.peer("a");
        let delegation = peer.open_delegated().unwrap();
        server.state.recall(FILE, server.now());
        server.pass(LEASE + 1);
        drop(peer.slot());
        // This takes the client off the record, so that the next tick revokes.
        server.tick();
        let ((), returned) = server.race(|| server.tick(), || give_back(server, &peer, delegation));
        let is_told_of_revocation = peer.slot().unwrap().result().status_flags != 0;
        assert_eq!(
            returned.err(),
            is_told_of_revocation.then_some(Error::DelegRevoked)
        );
        assert!(returned.is_ok() || !server.is_on_disk("a"));
        assert!(server.state.delegations().list().is_empty());
    });
}
