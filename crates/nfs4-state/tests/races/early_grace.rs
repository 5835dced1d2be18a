//! Grants during the grace period against reclaims, and the kinds on record against grants.

use crate::peer::*;
use crate::server::*;

fn start_with(records: &[(&str, Holdings)], test: fn(&Server)) {
    let record = |&(name, holdings): &(&str, _)| {
        ClientRecord::new(name.into(), true, principal()).with_holdings(Some(holdings))
    };
    explore_from(records.iter().map(record).collect(), true, test);
}

/// Fails without `check_reclaim` under the file's mutex.
#[test]
fn an_early_grant_against_a_reclaim() {
    let records = [("late", Holdings::DENY_MODES), ("absent", Holdings::NONE)];
    start_with(&records, |server| {
        let (late, other) = (server.reclaiming("late"), server.peer("other"));
        // The client's RECLAIM_COMPLETE overtakes its own reclaim.
        let (reclaimed, written) = server.race(
            || late.open_with(Claim::Reclaim, EXCLUSIVE, |_, it| it.commit()),
            || {
                late.reclaim_complete();
                other.write(StateId::ANONYMOUS)
            },
        );
        assert!(matches!(
            (reclaimed, written),
            (Ok(_), Err(Error::Locked)) | (Err(Error::NoGrace), Ok(()))
        ));
    });
}

/// Fails without the rule that no kind is dropped while a request is in flight, or if the tick
/// does not clear `durable_kinds`.
#[test]
fn clearing_a_kind_against_a_new_grant() {
    start_with(&[], |server| {
        let peer = server.peer("a");
        let lock = peer.idle_lock(peer.open(BOTH).unwrap());
        server.pass(10);
        let is_listed = || server.holdings_on_disk("a").contains(Holdings::LOCKS);
        server.race(
            || {
                // The LOCK may be slow enough for its own use of the kind to look old.
                server.pass(10);
                server.tick();
            },
            || {
                peer.lock(Locker::Existing(lock)).unwrap();
                assert!(is_listed());
            },
        );
        assert!(is_listed());
    });
}
