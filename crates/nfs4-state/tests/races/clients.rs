//! The end of a client against its requests.

use crate::peer::*;
use crate::server::*;

/// A client that holds an open, and that is off the record because its lease has run out.
pub fn lapsed<'a>(server: &'a Server, name: &str) -> Peer<'a> {
    let peer = server.peer(name);
    peer.open(BOTH).unwrap();
    server.pass(LEASE + 1);
    server.tick();
    peer
}

/// Either the request renews the lease, or it is refused.
fn expiry_against(server: &Server, request: fn(&Server, &Peer) -> Result<()>) {
    let peer = lapsed(server, "a");
    let (expired, answer) = server.race(
        || server.state.clients().expire(peer.id, server.now()),
        || request(server, &peer),
    );
    assert_eq!(answer.err(), expired.then_some(Error::BadSession));
    assert_eq!(server.state.clients().counts().files, usize::from(!expired));
}

/// Fails without the check for requests in flight in `Lease::retire_if`, or its compare-and-swap.
#[test]
fn expiry_against_open() {
    explore(|server| expiry_against(server, |_, peer| peer.open(BOTH).map(drop)));
}

/// The request makes its pin shard while the expiry reads the others. Fails unless `Lease::pin`
/// clears `RETIRING`.
#[test]
fn expiry_against_the_first_pin_in_a_shard() {
    explore(|server| {
        let client = server.client_4_0("a");
        let open = server.open_4_0(client, Claim::New).unwrap();
        server.with_seqid(open, 2, async |it| {
            server.state.open_confirm(it, open, FILE).await
        });
        server.pass(LEASE + 1);
        // This frees the client's pin shards.
        server.tick();
        let (expired, renewed) = server.race(
            || server.state.clients().expire(client, server.now()),
            || server.state.renew(client, server.now()),
        );
        assert_eq!(renewed.err(), expired.then_some(Error::Expired));
    });
}

/// Fails without the pin in `Pinned::again`.
#[test]
fn expiry_against_a_reservation_that_outlasts_its_slot() {
    explore(|server| {
        let peer = server.peer("a");
        let (expired, reservation) = server.race(
            || {
                server.pass(2 * 24 * 60 * 60);
                [(); 2].map(|()| server.state.clients().expire(peer.id, server.now()))
            },
            || peer.open_with(Claim::New, BOTH, |_, it| it),
        );
        assert_eq!(reservation.is_err(), expired.contains(&true));
    });
}

/// Fails without `SlotTable::is_closed`.
#[test]
fn destroy_session_against_the_first_use_of_a_slot() {
    explore(|server| {
        let peer = server.peer("a");
        let destroy = || server.state.destroy_session(peer.session, CONNECTION, None);
        let (destroyed, _) = server.race(destroy, || peer.sequence(5).map(drop));
        assert_eq!(
            (destroyed, peer.sequence(5).err()),
            (Ok(()), Some(Error::BadSession))
        );
    });
}

/// The client always has an open, in one shard or the other. Fails without the second scan in
/// `StateidTable::idle_serial`.
#[test]
fn another_principal_against_an_open_and_a_close() {
    explore(|server| {
        let (state, client) = (&server.state, server.client_4_0("a"));
        let file = |inode| FileKey { inode, ..FILE };
        let open = server.open_4_0(client, Claim::New).unwrap();
        let mut held =
            server.with_seqid(open, 2, async |it| state.open_confirm(it, open, FILE).await);
        let stranger = Principal::new(b"stranger");
        for (inode, seqid) in [(1, 3), (2, 5)] {
            let (is_in_use, next) = server.race(
                || (state.setclientid(named("a", 2), &stranger, (), server.now())).is_err(),
                || {
                    let next = server.open_file_4_0(client, seqid, file(inode + 1), Claim::New);
                    let close = async |it: &_| state.close(it, held, file(inode)).await;
                    server.with_seqid(held, seqid + 1, close);
                    next.unwrap()
                },
            );
            assert!(is_in_use);
            held = next;
        }
    });
}

/// Fails without the pin in `Lease::try_renew`.
#[test]
fn expiry_against_a_retry() {
    explore(|server| expiry_against(server, |_, peer| peer.sequence(0).map(drop)));
}

/// Fails without the pin in `Lease::try_renew`.
#[test]
fn expiry_against_bind_conn_to_session() {
    explore(|server| {
        expiry_against(server, |server, peer| {
            server
                .state
                .bind_conn_to_session(peer.session, CONNECTION, None, server.now())
        });
    });
}

/// Fails without the rule that a lease only moves forward.
#[test]
fn renewal_against_an_earlier_one() {
    explore(|server| {
        let client = server.client_4_0("a");
        let renew = || server.state.renew(client, server.now()).unwrap();
        server.pass(1);
        server.race(renew, || {
            server.pass(LEASE);
            renew();
        });
        server.pass(LEASE);
        assert!(!server.state.clients().expire(client, server.now()));
    });
}

/// Fails without the rule that an evicted client is not put on record.
#[test]
fn eviction_against_open() {
    explore(|server| {
        let peer = server.peer("a");
        peer.open(READ).unwrap();
        let (evicted, opened) = server.race(
            || server.wait(server.state.clients().evict(peer.id, server.now())),
            || peer.open(BOTH),
        );
        assert_eq!(evicted, Ok(()));
        assert!(matches!(opened, Ok(_) | Err(Error::BadSession)));
        assert!(!server.is_on_disk("a"));
        server.tick();
        assert_eq!(server.state.clients().counts(), Counts::default());
    });
}

/// Fails without the name's lock around `Lease::mark_evicted`.
#[test]
fn eviction_against_exchange_id() {
    explore(|server| {
        let unconfirmed = server.exchange_id("a", 1);
        let (_, successor) = server.race(
            || server.wait(server.state.clients().evict(unconfirmed, server.now())),
            || server.exchange_id("a", 2),
        );
        server.create_session(successor).unwrap();
        assert_eq!(server.state.clients().counts().unconfirmed_clients, 0);
    });
}

/// Fails without the check for requests in flight in `Lease::retire_if`, or its compare-and-swap.
#[test]
fn destroy_clientid_against_open() {
    explore(|server| {
        let peer = server.peer("a");
        let (destroyed, opened) = server.race(
            || {
                server
                    .state
                    .destroy_session(peer.session, CONNECTION, None)
                    .unwrap();
                server.wait(server.state.destroy_clientid(peer.id, None))
            },
            || peer.open(BOTH),
        );
        assert!(matches!(
            (destroyed, opened),
            (Ok(()), Err(Error::BadSession)) | (Err(Error::ClientIdBusy), Ok(_))
        ));
        assert_eq!(server.is_on_disk("a"), opened.is_ok());
    });
}

/// Fails without the check for requests in flight in `Lease::retire_if`, or its compare-and-swap.
#[test]
fn reboot_against_an_old_open() {
    explore(|server| {
        let old = server.peer("a");
        let new = server.exchange_id("a", 2);
        let (created, opened) = server.race(|| server.create_session(new).err(), || old.open(BOTH));
        assert!(matches!(created, None | Some(Error::Delay)));
        assert!(matches!(opened, Ok(_) | Err(Error::BadSession)));
        let new = server.create_session(new).unwrap();
        new.reclaim_complete();
        new.open(EXCLUSIVE).unwrap();
        assert!(server.is_on_disk("a"));
    });
}

/// Fails without the rule that a retired client is not alive.
#[test]
fn reboot_against_a_new_open() {
    explore(|server| {
        server.peer("a").open(EXCLUSIVE).unwrap();
        let new = server.exchange_id("a", 2);
        // The retry of CREATE_SESSION is answered while the first still clears the old state away.
        let (_, opened) = server.race(
            || server.create_session(new).unwrap(),
            || {
                let new = server.create_session(new).unwrap();
                new.reclaim_complete();
                new.open(BOTH)
            },
        );
        assert!(matches!(opened, Ok(_) | Err(Error::Delay)), "{opened:?}");
    });
}
