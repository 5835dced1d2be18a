//! After a planned stop: reclaims and evictions against the requests that they let through.

use crate::peer::*;
use crate::server::*;

/// At the stop "late" held what `take` gave it. Another client stays away, so that grace goes on.
fn stopped_with(take: fn(&Peer<'_>), test: fn(&Server)) {
    let prepare = move |server: &Server| {
        let mut absent = server.peer("absent");
        absent.file = OTHER;
        absent.open(READ).unwrap();
        take(&server.peer("late"));
    };
    explore_after_stop(prepare, test);
}

fn open_file(peer: &Peer<'_>) {
    peer.open(BOTH).unwrap();
}

fn deny_all(peer: &Peer<'_>) {
    peer.open(EXCLUSIVE).unwrap();
}

/// The first OPEN only starts the write of the record.
fn hold_delegation(peer: &Peer<'_>) {
    (peer.open_delegated().or_else(|| peer.open_delegated())).unwrap();
}

fn hold_lock(peer: &Peer<'_>) {
    peer.lock(through(peer.open(BOTH).unwrap())).unwrap();
}

fn evict(server: &Server) -> Result<()> {
    server.wait((server.state.clients()).evict_awaited(b"late", true, server.now()))
}

/// Fails if a claim is marked before its lock is in the file.
#[test]
fn a_reclaimed_lock_against_a_new_one() {
    stopped_with(hold_lock, |server| {
        let (late, other) = (server.reclaiming("late"), server.peer("other"));
        let (old, new) = (late.reclaim(BOTH).unwrap(), other.open(BOTH).unwrap());
        let (reclaimed, locked) =
            server.race(|| late.reclaim_lock(old), || other.lock(through(new)));
        assert!(matches!(reclaimed, Ok(Locked::Granted(_))));
        assert!(matches!(locked, Err(Error::Grace | Error::Denied)));
    });
}

#[test]
fn a_reclaimed_deny_mode_against_a_write() {
    stopped_with(deny_all, |server| {
        let (late, other) = (server.reclaiming("late"), server.peer("other"));
        let (reclaimed, written) = server.race(
            || late.reclaim(EXCLUSIVE),
            || other.write(StateId::ANONYMOUS),
        );
        assert!(reclaimed.is_ok() && matches!(written, Err(Error::Grace | Error::Locked)));
    });
}

#[test]
fn a_reclaimed_delegation_against_an_open() {
    stopped_with(hold_delegation, |server| {
        let (late, other) = (server.reclaiming("late"), server.peer("other"));
        let (reclaimed, opened) = server.race(
            || late.claim_delegated(Claim::Reclaim),
            || other.open(WRITE),
        );
        assert!(reclaimed.is_some() && matches!(opened, Err(Error::Grace | Error::Delay)));
    });
}

#[test]
fn a_reclaimed_open_against_a_change_that_takes_rights_away() {
    const BY: OpenedBy = OpenedBy {
        user: 7,
        export: 1,
        address: std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST),
    };
    /// Gives the access that needed no check.
    fn reclaim(peer: &Peer<'_>) -> Modes {
        let reclaimed = peer.open_with(Claim::Reclaim, BOTH, |open, mut reservation| {
            reservation.permitted_to(BY);
            reservation.commit();
            open.permitted_access(FILE, BY.user)
        });
        reclaimed.unwrap()
    }
    stopped_with(open_file, |server| {
        let (late, asker) = (
            server.reclaiming("late"),
            Requester::unsequenced(server.now()),
        );
        let (_, changed) = server.race(
            || reclaim(&late),
            || {
                let prepared = server.state.prepare_to_take_rights(asker, FILE, |_| false);
                server.wait(prepared).map(|()| server.records())
            },
        );
        match changed {
            Ok(records) => assert_eq!(
                reclaim(&server.restart_from(records).reclaiming("late")),
                Modes::BOTH
            ),
            Err(error) => assert_eq!(error, Error::Grace),
        }
    });
}

/// Fails without the wait for the record's removal in `release_gone`.
#[test]
fn an_eviction_against_a_write() {
    stopped_with(deny_all, |server| {
        let other = server.peer("other");
        let (evicted, ()) = server.race(
            || evict(server),
            || match other.write(StateId::ANONYMOUS) {
                Ok(()) => assert!(!server.is_on_disk("late")),
                Err(error) => assert_eq!(error, Error::Grace),
            },
        );
        assert!(evicted.is_ok() && other.write(StateId::ANONYMOUS).is_ok());
    });
}

#[test]
fn an_eviction_against_the_clients_return() {
    stopped_with(deny_all, |server| {
        let (other, late) = (server.peer("other"), server.exchange_id("late", 1));
        let (evicted, _) = server.race(
            || evict(server),
            || {
                server
                    .create_session(late)
                    .and_then(|it| it.reclaim(EXCLUSIVE))
            },
        );
        // A request in flight leaves the client's end to the tick.
        server.tick();
        assert!(evicted.is_ok() && !server.is_on_disk("late"));
        assert!(other.open(BOTH).is_ok());
    });
}
