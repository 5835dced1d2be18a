//! The stored records against the granting and taking of state (RFC 8881 section 8.4.3).

use crate::clients::lapsed;
use crate::peer::*;
use crate::server::*;

/// Fails without the check of the period in `reserve`, or the one in `put_on_record`.
#[test]
fn reclaim_against_the_end_of_grace() {
    let record = ClientRecord::new(b"late".into(), true, principal());
    explore_after_restart(Some(record), |server| {
        server.pass(2 * LEASE - 1);
        let (late, newcomer) = (server.reclaiming("late"), server.reclaiming("new"));
        // The reclaim starts in the period's last second.
        let (reclaimed, opened) = server.race(
            || late.open_with(Claim::Reclaim, EXCLUSIVE, |_, it| it.commit()),
            || {
                server.pass(1);
                newcomer.reclaim_complete();
                let open = newcomer.open(BOTH)?;
                newcomer.close(open)
            },
        );
        assert!(matches!(
            (reclaimed, opened),
            (Ok(_), Err(Error::ShareDenied)) | (Err(Error::NoGrace), Ok(_))
        ));
        // It has not finished reclaiming, so it must not start again after a second restart.
        assert!(!server.is_on_disk("late"));
    });
}

/// Fails without the rule that an open that is only reserved keeps no client on record.
#[test]
fn reclaim_against_the_end_of_grace_in_4_0() {
    let record = ClientRecord::new(b"late".into(), false, principal());
    explore_after_restart(Some(record), |server| {
        server.pass(2 * LEASE - 1);
        let late = server.client_4_0("late");
        let (reclaimed, ()) = server.race(
            || server.open_4_0(late, Claim::Reclaim),
            || {
                server.pass(1);
                server.tick();
            },
        );
        server.tick();
        assert_eq!(
            reclaimed.err(),
            (!server.is_on_disk("late")).then_some(Error::NoGrace)
        );
    });
}

/// Fails without the rule that a client is on record only once storage confirms.
#[test]
fn first_open_against_first_open() {
    explore(|server| {
        let peer = server.peer("a");
        let open = || {
            peer.open(READ).unwrap();
            assert!(server.is_on_disk("a"));
        };
        server.race(open, open);
    });
}

/// Fails without clearing `is_durable` before the pins are read.
#[test]
fn record_removal_against_a_returning_client() {
    explore(|server| {
        let peer = server.peer("a");
        peer.open(READ).unwrap();
        server.pass(LEASE + 1);
        server.race(|| server.tick(), || peer.open(BOTH).unwrap());
        assert!(server.is_on_disk("a"));
    });
}

/// Fails without clearing `is_durable` before the pins are read.
#[test]
fn record_removal_against_an_idle_4_0_client() {
    explore(|server| {
        let client = server.client_4_0("a");
        let Ok(SeqidOutcome::New(turn)) =
            server.wait(server.state.begin_open(client, b"", 1, server.now()))
        else {
            panic!("no turn");
        };
        // An OPEN that fails leaves the client on record, with no state.
        server
            .wait(server.state.admit_open(&turn, b"", Claim::New))
            .unwrap();
        drop(turn);
        server.race(
            || server.state.prepare_to_stop(),
            || server.open_4_0(client, Claim::New).unwrap(),
        );
        assert!(server.is_on_disk("a"));
    });
}

/// Fails without the wait of expiry until the removal is durable.
#[test]
fn displacement_against_the_removal_of_a_record() {
    explore(|server| {
        server.peer("a").open(BOTH).unwrap();
        server.pass(LEASE + 1);
        let rival = server.peer("b");
        server.race(
            || server.tick(),
            || match rival.open(EXCLUSIVE) {
                Ok(_) => assert!(!server.is_on_disk("a")),
                Err(error) => assert_eq!(error, Error::Delay),
            },
        );
    });
}

/// Fails without the compare-and-swap in `Lease::retire_if`.
#[test]
fn displacement_against_a_returning_client() {
    explore(|server| {
        let (peer, rival) = (lapsed(server, "a"), server.peer("b"));
        let (returned, displaced) = server.race(|| peer.open(BOTH), || rival.open(EXCLUSIVE));
        assert_ne!(returned.is_ok(), displaced.is_ok());
        assert_eq!(server.is_on_disk("a"), returned.is_ok());
    });
}
