//! Granting and ending a delegation against what conflicts with it.

use crate::peer::*;
use crate::server::*;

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

#[test]
fn grant_against_a_conflicting_open() {
    explore(|server| {
        let (reader, writer) = (server.peer("a"), server.peer("b"));
        let (granted, opened) = server.race(|| reader.open_delegated(), || writer.open(WRITE));
        assert_eq!(opened.err(), granted.map(|_| Error::Delay));
        assert_eq!(server.recalls(), granted.as_slice());
    });
}

#[test]
fn grant_against_remove() {
    explore(|server| {
        let peer = server.peer("a");
        let (granted, removing) = server.race(
            || peer.open_delegated(),
            || {
                server
                    .state
                    .begin_change(None, FILE, Change::Name, server.now())
            },
        );
        assert_eq!(removing.err(), granted.map(|_| Error::Delay));
        assert_eq!(server.recalls(), granted.as_slice());
    });
}

fn give_back(server: &Server, peer: &Peer, delegation: StateId) -> Result<()> {
    server
        .state
        .return_delegation(Some(&peer.slot()?), delegation, FILE, server.now())
}

#[test]
fn delegreturn_against_a_waiting_open() {
    explore(|server| {
        let (reader, writer) = (server.peer("a"), server.peer("b"));
        let delegation = reader.open_delegated().unwrap();
        assert_eq!(writer.open(WRITE), Err(Error::Delay));
        server.race(
            || give_back(server, &reader, delegation).unwrap(),
            || {
                server.wait(server.state.recalls_answered(FILE));
                writer.open(WRITE).unwrap();
            },
        );
        assert_eq!(server.recalls(), [delegation]);
    });
}
