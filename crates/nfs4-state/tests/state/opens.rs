//! Shares, upgrades, downgrades and CLOSE.

use crate::fixture::*;

#[test]
fn shares_conflict_exactly_when_one_denies_what_the_other_does() {
    let server = Server::new();
    let (a, b) = (server.v41("a"), server.v41("b"));
    let all = || (1..=3).flat_map(|access| (0..=3).map(move |deny| (access, deny)));
    for (access, deny) in all() {
        let held = a
            .open("owner", Share::from_bits(access, deny).unwrap())
            .unwrap();
        for (wanted, denied) in all() {
            let result = b
                .open("owner", Share::from_bits(wanted, denied).unwrap())
                .and_then(|it| b.close(it));
            let conflict = wanted & deny != 0 || denied & access != 0;
            assert_eq!(result.err(), conflict.then_some(Error::ShareDenied));
        }
        a.close(held).unwrap();
    }
    assert_eq!(
        (
            server.state.clients().counts().stateids,
            server.attachments()
        ),
        (0, 0)
    );
}

#[test]
fn a_share_needs_access_and_known_bits() {
    let server = Server::new();
    assert_eq!(Share::from_bits(4, 0), Err(Error::Inval));
    assert_eq!(Share::from_bits(1, 4), Err(Error::Inval));
    assert_eq!(
        server.v41("a").open("owner", Share::default()),
        Err(Error::Inval)
    );
}

#[test]
fn a_reservation_excludes_others_until_it_is_dropped() {
    let server = Server::new();
    let client = server.v41("a");
    let reservation = ready(client.reserve(1, "first", FILE, EXCLUSIVE)).unwrap();
    assert_eq!(client.open("second", READ), Err(Error::ShareDenied));
    drop(reservation);
    assert_eq!(
        (server.state.clients().counts().opens, server.attachments()),
        (0, 0)
    );
    assert!(client.open("second", READ).is_ok());
}

#[test]
fn an_upgrade_keeps_the_stateid_and_advances_its_seqid() {
    let server = Server::new();
    let client = server.v41("a");
    let first = client.open("owner", READ).unwrap();
    let second = client.open("owner", WRITE).unwrap();
    assert_eq!(second, StateId { seqid: 2, ..first });
    assert_eq!(client.close(first), Err(Error::OldStateId));
    assert_eq!(client.close(second), Ok(StateId::INVALID));
    assert_eq!(client.close(second), Err(Error::BadStateId));
}

#[test]
fn an_abandoned_upgrade_leaves_the_open_as_it_was() {
    let server = Server::new();
    let client = server.v41("a");
    let stateid = client.open("owner", READ).unwrap();
    drop(ready(client.reserve(0, "owner", FILE, WRITE)).unwrap());
    assert_eq!(client.io(stateid, Modes::WRITE), Err(Error::OpenMode));
    assert!(
        client
            .open("other", Share::new(Modes::READ, Modes::WRITE))
            .is_ok()
    );
}

#[test]
fn an_owners_own_open_conflicts_with_it() {
    let server = Server::new();
    let client = server.v41("a");
    client.open("owner", EXCLUSIVE).unwrap();
    assert_eq!(client.open("owner", READ), Err(Error::ShareDenied));
}

#[test]
fn a_downgrade_goes_only_to_a_union_of_earlier_opens() {
    let server = Server::new();
    let client = server.v41("a");
    let stateid = client.open("owner", BOTH).unwrap();
    assert_eq!(client.downgrade(stateid, READ), Err(Error::Inval));
    let stateid = client
        .downgrade(client.open("owner", READ).unwrap(), READ)
        .unwrap();
    assert_eq!(client.downgrade(stateid, BOTH), Err(Error::Inval));
    assert_eq!(client.io(stateid, Modes::WRITE), Err(Error::OpenMode));
    assert!(
        client
            .open("other", Share::new(Modes::READ, Modes::WRITE))
            .is_ok()
    );
}

#[test]
fn a_file_has_one_attachment_until_its_last_close() {
    let server = Server::new();
    let client = server.v41("a");
    let (first, second) = (
        client.open("first", READ).unwrap(),
        client.open("second", READ).unwrap(),
    );
    assert_eq!(server.attachments(), 1);
    client.close(first).unwrap();
    assert!(server.state.file(FILE).is_some());
    client.close(second).unwrap();
    assert!(server.state.file(FILE).is_none());
    assert_eq!(server.attachments(), 0);
}
