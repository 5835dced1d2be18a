//! Narrowing a record to the files that its client holds, against a grant in another file.

use crate::peer::*;
use crate::server::*;

/// Ticks while the client's last use of each kind looks old.
fn narrow(server: &Server) {
    server.pass(10);
    server.tick();
}

/// What a crash would have left at the grant, and now.
fn distinct(at_grant: Vec<ClientRecord>, server: &Server) -> Vec<Vec<ClientRecord>> {
    let mut both = vec![at_grant, server.records()];
    both.dedup();
    both
}

/// Fails without the rule that no record is narrowed while a request is in flight.
#[test]
fn narrowing_against_a_lock() {
    explore_from(Vec::new(), true, |server| {
        let mut peer = server.peer("a");
        peer.file = OTHER;
        peer.lock(through(peer.open(BOTH).unwrap())).unwrap();
        peer.file = FILE;
        let open = peer.open(BOTH).unwrap();
        let ((), at_grant) = server.race(
            || narrow(server),
            || peer.lock(through(open)).map(|_| server.records()).unwrap(),
        );
        for records in distinct(at_grant, server) {
            let server = server.restart_from(records);
            let peer = server.reclaiming("a");
            let reclaimed = peer.reclaim_lock(peer.reclaim(BOTH).unwrap());
            assert!(matches!(reclaimed, Ok(Locked::Granted(_))));
        }
    });
}

/// Fails without the same rule.
#[test]
fn narrowing_against_a_delegation() {
    explore_from(Vec::new(), true, |server| {
        let mut peer = server.peer("a");
        peer.file = OTHER;
        // The first only starts the write.
        (peer.open_delegated().or_else(|| peer.open_delegated())).unwrap();
        peer.file = FILE;
        let ((), at_grant) = server.race(
            || narrow(server),
            || peer.open_delegated().map(|_| server.records()),
        );
        for records in at_grant.into_iter().flat_map(|it| distinct(it, server)) {
            let server = server.restart_from(records);
            assert!((server.reclaiming("a").claim_delegated(Claim::Reclaim)).is_some());
        }
    });
}

/// The delegation's write can be confirmed at any point while the LOCK adds its own kind.
#[test]
fn widening_against_the_confirmation_of_an_earlier_write() {
    explore_from(Vec::new(), true, |server| {
        let peer = server.peer("a");
        let open = peer.open(BOTH).unwrap();
        let mut other = peer.same_client();
        other.file = OTHER;
        server.race(
            || other.open_delegated(),
            || {
                peer.lock(through(open)).unwrap();
                assert!(server.holdings_on_disk("a").contains(Holdings::LOCKS));
            },
        );
    });
}
