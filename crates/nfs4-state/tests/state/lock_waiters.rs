//! Fair waiting for blocking locks (RFC 8881 sections 9.6 and 20.11).

use std::pin::pin;

use crate::fixture::*;

fn exclusive() -> LockRequest<'static, Test> {
    lock_request(Range::ALL, LockKind::Write)
}

fn blocking() -> LockRequest<'static, Test> {
    LockRequest {
        blocking: Some(&FILE.inode),
        ..exclusive()
    }
}

fn notice(peer: &Peer<'_>) -> Event {
    Event::NotifyLock(peer.owner("locker"), FILE.inode)
}

/// A holder, two waiters in their order, and their opens.
fn queue(server: &Server, minor: Minor) -> [(Peer<'_>, StateId); 3] {
    ["holder", "first", "second"].map(|name| {
        let peer = server.peer(minor, name);
        let open = peer.open(BOTH).unwrap();
        assert_eq!(
            peer.lock(open, &blocking()).unwrap().is_ok(),
            name == "holder"
        );
        (peer, open)
    })
}

#[test]
fn a_freed_lock_goes_to_the_waiters_in_order() {
    for minor in MINORS {
        let server = Server::new();
        let [holder, first, second] = queue(&server, minor);
        let told = |peer: &Peer<'_>| Vec::from_iter(peer.v41.is_some().then(|| notice(peer)));
        holder.0.close(holder.1, FILE).unwrap();
        assert_eq!(server.events(), told(&first.0));
        let conflict = second.0.lock(second.1, &blocking()).unwrap().unwrap_err();
        assert_eq!(conflict.owner, Some(first.0.owner("locker")));
        let lock = first.0.lock(first.1, &blocking()).unwrap().unwrap();
        first.0.unlock(lock, FILE, Range::ALL).unwrap();
        assert_eq!(server.events(), told(&second.0));
        assert!(first.0.lock(first.1, &exclusive()).unwrap().is_err());
        assert!(second.0.lock(second.1, &blocking()).unwrap().is_ok());
    }
}

#[test]
fn an_offer_that_is_not_taken_up_passes_on() {
    let server = Server::new();
    let [holder, first, second] = queue(&server, Minor::V41);
    holder.0.close(holder.1, FILE).unwrap();
    assert_eq!(server.pass(1), [notice(&first.0)]);
    assert_eq!(server.pass(3), [notice(&second.0)]);
    server.pass(3);
    assert!(server.state.clients().list_locks().is_empty());
}

#[test]
fn a_place_is_lost_by_not_blocking_by_closing_or_by_a_leases_silence() {
    for way in ["not blocking", "closing", "silence"] {
        let server = Server::new();
        let [holder, first, second] = queue(&server, Minor::V41);
        match way {
            "not blocking" => assert!(first.0.lock(first.1, &exclusive()).unwrap().is_err()),
            "closing" => first.0.close(first.1, FILE).unwrap(),
            _ => {
                server.pass(LEASE);
                holder.0.renew().unwrap();
                first.0.renew().unwrap();
                assert!(second.0.lock(second.1, &blocking()).unwrap().is_err());
                server.pass(1);
            }
        }
        holder.0.close(holder.1, FILE).unwrap();
        assert_eq!(server.events(), [notice(&second.0)], "{way}");
    }
}

#[test]
fn a_downgrade_wakes_every_waiting_reader() {
    let server = Server::new();
    let holder = server.peer(Minor::V41, "holder");
    let (open, _) = holder.hold(Range::ALL, LockKind::Write);
    let reading = LockRequest {
        kind: LockKind::Read,
        ..blocking()
    };
    let readers = ["b", "c"].map(|name| server.peer(Minor::V41, name));
    for reader in &readers {
        assert!(
            reader
                .lock(reader.open(READ).unwrap(), &reading)
                .unwrap()
                .is_err()
        );
    }
    holder.lock(open, &reading).unwrap().unwrap();
    assert_eq!(server.events(), readers.each_ref().map(notice));
}

#[test]
fn a_held_request_learns_when_its_lock_is_offered() {
    let server = Server::new();
    let [holder, first, _] = queue(&server, Minor::V40);
    let locker = Locker::New {
        open: first.1,
        owner: b"locker",
    };
    let Ok(Locked::Denied(denied)) = first.0.send_lock(locker, &blocking()) else {
        panic!("not denied");
    };
    let mut retry = pin!(denied.worth_retrying());
    assert!(poll(retry.as_mut()).is_pending());
    holder.0.close(holder.1, FILE).unwrap();
    assert!(poll(retry).is_ready());
}

#[test]
fn waiters_that_have_gone_keep_a_lock_from_others_no_longer_than_one_does() {
    let refused_for = |count| {
        let server = Server::new();
        let [holder, gone, late] = ["a", "b", "c"].map(|name| server.peer(Minor::V41, name));
        let (held, _) = holder.hold(Range::ALL, LockKind::Write);
        let (open, late_open) = (gone.open(BOTH).unwrap(), late.open(BOTH).unwrap());
        for owner in b"0123456789".chunks(1).take(count) {
            let denied = gone.lock_as(Locker::New { open, owner }, &blocking());
            assert!(denied.unwrap().is_err());
        }
        holder.close(held, FILE).unwrap();
        let mut seconds = 0;
        while late.lock(late_open, &exclusive()).unwrap().is_err() {
            server.pass(1);
            seconds += 1;
        }
        // They do not cost the next release anything either.
        late.close(late_open, FILE).unwrap();
        holder.hold(Range::ALL, LockKind::Write);
        seconds
    };
    assert_eq!(refused_for(10), refused_for(1));
}

#[test]
fn two_requests_of_one_owner_do_not_wake_each_other() {
    let server = Server::new();
    let [holder, first, _] = queue(&server, Minor::V41);
    let locker = Locker::New {
        open: first.1,
        owner: b"locker",
    };
    let twins = [(); 2].map(|()| match first.0.send_lock(locker, &blocking()) {
        Ok(Locked::Denied(denied)) => denied,
        _ => panic!("not denied"),
    });
    let is_woken = |twin: &Conflict| poll(pin!(twin.worth_retrying())).is_ready();
    assert!(!twins.iter().any(is_woken));
    holder.0.close(holder.1, FILE).unwrap();
    assert!(twins.iter().all(is_woken));
}
