//! Recalling idle delegations, and withholding those that would only be recalled.

use crate::fixture::LockKind::{Read, Write};
use crate::fixture::*;

type Offered = std::result::Result<StateId, Withheld>;

/// Opens and closes a file in a directory, so that only the delegation is left.
fn ask(
    server: &Server,
    peer: &Peer<'_>,
    (directory, inode): (u64, u64),
    kind: LockKind,
) -> Offered {
    let share = if kind == Read { READ } else { BOTH };
    let opened = peer.open_with(
        "owner",
        (file(inode), share, Claim::New),
        |pending, share| {
            let offer = (server.state).offer_delegation_in(
                Some(file(directory)),
                pending,
                share,
                kind,
                &inode,
            )?;
            Ok(offer.grant(server.token.clone()).unwrap())
        },
    );
    let (open, delegation) = opened.unwrap();
    peer.close(open, file(inode)).unwrap();
    delegation
}

/// The files whose delegations are recalled once the peer has renewed after so long.
fn recalled_after(server: &Server, peer: &Peer<'_>, seconds: u64) -> Vec<u64> {
    server.advance(seconds);
    peer.renew().unwrap();
    server.pass(0);
    let is_recalled = |&inode: &u64| !server.state.delegations().recalled(file(inode)).is_empty();
    (1..10).filter(is_recalled).collect()
}

#[test]
fn an_idle_delegation_is_recalled_and_can_be_had_again_at_once() {
    let server = Server::new();
    let peer = server.peer(Minor::V41, "a");
    let idle = ask(&server, &peer, (0, 1), Write).unwrap();
    let used = ask(&server, &peer, (0, 2), Write).unwrap();
    ask(&server, &peer, (0, 3), Read).unwrap();
    peer.delegate_directory(file(4)).unwrap();
    let open = peer.open_delegated("owner", (file(5), BOTH, Claim::New), Write);
    open.unwrap().1.unwrap();

    assert_eq!(recalled_after(&server, &peer, 25), [0; 0]);
    peer.io(used, file(2), Modes::WRITE).unwrap();
    assert_eq!(recalled_after(&server, &peer, 5), [1]);
    peer.give_back(idle, file(1)).unwrap();
    let again = ask(&server, &peer, (0, 1), Write).unwrap();
    peer.give_back(again, file(1)).unwrap();
    assert_eq!(recalled_after(&server, &peer, 25), [2]);
    assert_eq!(recalled_after(&server, &peer, 5), [2, 3, 4]);
}

#[test]
fn a_silent_client_keeps_an_idle_delegation_until_it_is_heard_again() {
    let server = Server::new();
    let peer = server.peer(Minor::V41, "a");
    ask(&server, &peer, (0, 1), Write).unwrap();
    for _ in 0..10 {
        server.pass(LEASE / 3);
    }
    assert!(server.state.delegations().recalled(file(1)).is_empty());
    assert_eq!(recalled_after(&server, &peer, 5), [1]);
}

/// Gets a write delegation, and returns it after a conflict if there is to be one.
fn cycle(server: &Server, peer: &Peer<'_>, place: (u64, u64), has_conflict: bool) -> bool {
    let Ok(stateid) = ask(server, peer, place, Write) else {
        return false;
    };
    if has_conflict {
        server.state.recall(file(place.1), server.now());
    }
    peer.give_back(stateid, file(place.1)).unwrap();
    true
}

#[test]
fn a_directory_whose_files_keep_being_recalled_gets_none_for_a_while() {
    let server = Server::new();
    let (a, b) = (server.peer(Minor::V41, "a"), server.peer(Minor::V41, "b"));
    let granted = (100..140).filter(|&it| cycle(&server, &a, (1, it), true));
    assert!((15..=20).contains(&granted.count()));
    assert_eq!(ask(&server, &b, (1, 200), Write), Err(Withheld::Contention));
    assert!(ask(&server, &b, (1, 201), Read).is_ok());
    assert!(ask(&server, &a, (2, 202), Write).is_ok());
    server.pass(30);
    assert!(ask(&server, &b, (1, 200), Write).is_ok());
}

#[test]
fn so_does_a_client_that_is_recalled_everywhere() {
    let server = Server::new();
    let (a, b) = (server.peer(Minor::V41, "a"), server.peer(Minor::V41, "b"));
    let granted = (100..200).filter(|&it| cycle(&server, &a, (it + 1000, it), true));
    assert!((60..=75).contains(&granted.count()));
    assert!(ask(&server, &b, (1, 200), Write).is_ok());
    server.pass(30);
    assert!(ask(&server, &a, (1, 201), Write).is_ok());
}

#[test]
fn rare_conflicts_stop_nothing_however_fast_they_come() {
    let server = Server::new();
    let peer = server.peer(Minor::V41, "a");
    // A file can share its record of a conflict with another.
    let granted = (100..1100).filter(|&it| cycle(&server, &peer, (1, it), it % 10 == 0));
    assert!(granted.count() > 980);
}
