//! Bytes that a released version has stored. Every later version must read them: never change them.

use crate::fixture::Claim::{New, Reclaim};
use crate::fixture::LockKind::{Read, Write};
use crate::fixture::*;

#[rustfmt::skip]
const PLANNED_STOP_1: &[u8] = &[
    // The version, and one client: with sessions, named "a", of principal 1, with five entries.
    1, 1, 1, 1, b'a', 1, 1, 5,
    // Each has an inode, a generation, a file system, and the hashes of its owner and 4.0 stateid.
    // The state and its users follow.
    1, 1, 1, 0xc6, 0xf2, 0xb5, 0x99, 0x83, 0xde, 0xd1, 0xf2, 0xf2, 0x01, 0,
    0, 3, 0, 1, 7, 3, // Open for reading and writing.
    2, 1, 1, 0xc6, 0xf2, 0xb5, 0x99, 0x83, 0xde, 0xd1, 0xf2, 0xf2, 0x01, 0,
    0, 1, 2, 1, 7, 1, // Open for reading, and denying writes.
    3, 1, 1, 0, 0,
    2, 0, 1, 7, 1, // A read delegation.
    4, 1, 1, 0, 0,
    2, 1, 1, 7, 3, // A write delegation.
    1, 1, 1, 0xac, 0xfe, 0xa7, 0xeb, 0xec, 0xe1, 0x84, 0xf7, 0x47, 0,
    1, 10, 0xac, 0x02, 1, 0, // A write lock from 10 to 300.
];

/// Client "b" has `FILE` open and locked in 4.0, with the stateids below.
#[rustfmt::skip]
const PLANNED_STOP_1_OF_4_0: &[u8] = &[
    1, 1, 0, 1, 0x62, 1, 1, 2,
    1, 1, 1, 0xc6, 0xf2, 0xb5, 0x99, 0x83, 0xde, 0xd1, 0xf2, 0xf2, 1,
    0xb9, 0xc9, 0xc4, 0xcb, 0xf1, 0x83, 0xb9, 0x91, 0x46,
    0, 3, 0, 0, // Open for reading and writing.
    1, 1, 1, 0xac, 0xfe, 0xa7, 0xeb, 0xec, 0xe1, 0x84, 0xf7, 0x47,
    0x87, 0xc4, 0xa9, 0xce, 0xca, 0xf3, 0xa8, 0xa6, 0x9f, 1,
    1, 0, 9, 1, 0, // A write lock from 0 to 9.
];
const STATEIDS_OF_4_0: [[u8; 12]; 2] = [
    [0, 0, 3, 233, 222, 120, 154, 164, 88, 0, 0, 1],
    [0, 0, 3, 233, 222, 120, 154, 164, 88, 0, 0, 2],
];

/// Client "b" was back after an earlier stop, and did not reclaim its read delegation of `FILE`.
#[rustfmt::skip]
const PLANNED_STOP_1_OF_A_STALE_DELEGATION: &[u8] = &[
    1, 1, 0, 1, b'b', 1, 1, 1,
    1, 1, 1, 0, 0xa4, 0xec, 0xa5, 0xa2, 0xd8, 0xb8, 0xfb, 0x92, 0x49,
    3, 0, 0,
];

#[rustfmt::skip]
const DETAILS_1: &[u8] = &[
    1, // The version.
    1, 0, 192, 0, 2, 1, // An IPv4 address.
    1, 0xe9, 0xdd, 0xdf, 0x88, 0x07, // Locks, by the hash of inode 1.
    0, // Deny modes.
    1, 0xa7, 0xd3, 0x97, 0xc3, 0x06, // Read delegations, of inode 3.
    1, 0xd9, 0x8d, 0xd1, 0x87, 0x07, // Write delegations, of inode 4.
    1, 1, 1, 1, 7, 3, // User 7 has inode 1 open for reading and writing.
];

fn start(details: &[u8], stop: PlannedStop) -> Server {
    let record = ClientRecord::new("a".into(), true, user(1))
        .with_holdings(Some(Holdings::ALL - Holdings::DENY_MODES))
        .with_details(details.into());
    Server::early().restart_from(vec![record], stop)
}

fn allowed_by_file(server: &Server) -> [[bool; 3]; 5] {
    let other = server.peer(Minor::V41, "other");
    [1, 2, 3, 4, 5].map(|inode| allowed(&other, file(inode)))
}

/// Reclaims the open of `FILE`, and gives the access for which user 7 needs no check.
fn permitted(peer: &Peer<'_>) -> Modes {
    let opened = peer.open_with("owner", (FILE, BOTH, Reclaim), |open, _| {
        open.permitted_access(FILE, 7)
    });
    opened.unwrap().1
}

/// Cut off anywhere, too long, or of an unknown version.
fn unreadable(bytes: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let cut_off = (0..bytes.len()).map(|length| bytes[..length].to_vec());
    cut_off.chain([[bytes, &[0]].concat(), [&[0xff], &bytes[1..]].concat()])
}

fn with_a_byte_changed(bytes: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let changes = (0..bytes.len()).flat_map(|at| [0, 0x7f, 0xff].map(|byte| (at, byte)));
    changes.map(|(at, byte)| [&bytes[..at], &[byte], &bytes[at + 1..]].concat())
}

#[test]
fn format_1_of_a_planned_stop_is_read() {
    let server = start(&[], PlannedStop::from_bytes(PLANNED_STOP_1).unwrap());
    let readable = [true, false, true];
    assert_eq!(
        allowed_by_file(&server),
        [
            [true, true, false],
            readable,
            readable,
            [false; 3],
            [true; 3]
        ]
    );
    let (a, tester) = (
        server.returning(Minor::V41, "a"),
        server.peer(Minor::V40, "tester"),
    );
    let is_free = |byte| passes(tester.test_lock("x", FILE, (bytes(byte, byte), Read)));
    assert_eq!([9, 10, 300, 301].map(is_free), [true, false, false, true]);

    assert_eq!(permitted(&a), Modes::BOTH);
    (a.open_and_lock(FILE, (bytes(10, 300), Write), Reclaim)).unwrap();
    a.claim(file(2), DENY_WRITE, Reclaim).unwrap();
    a.delegation(file(3), Read, Reclaim).unwrap();
    a.delegation(file(4), Write, Reclaim).unwrap();
    // So the owners' hashes have matched too.
    assert!(is_free(10));
    assert!((1..=4).all(|it| !server.state.may_be_reclaimed(file(it))));
}

#[test]
fn format_1_of_a_records_details_is_read() {
    let server = start(DETAILS_1, PlannedStop::default());
    assert_eq!(
        allowed_by_file(&server),
        [
            [true, true, false],
            [true; 3],
            [true, false, true],
            [false; 3],
            [true; 3]
        ]
    );
    let awaited = server.state.clients().awaited(server.now());
    assert_eq!(awaited[0].address, Some([192, 0, 2, 1].into()));
    assert_eq!(permitted(&server.returning(Minor::V41, "a")), Modes::BOTH);
}

#[test]
fn a_planned_stop_that_is_not_whole_is_not_read() {
    for bytes in unreadable(PLANNED_STOP_1) {
        assert_eq!(PlannedStop::from_bytes(&bytes), None, "{bytes:?}");
    }
    // A count of clients that no memory could hold.
    let huge = [&[1], &[0xff; 8][..], &[0x7f]].concat();
    assert_eq!(PlannedStop::from_bytes(&huge), None);
}

#[test]
fn details_that_are_missing_or_not_whole_leave_each_kind_for_any_file() {
    for details in unreadable(DETAILS_1) {
        let server = start(&details, PlannedStop::default());
        assert_eq!(allowed_by_file(&server), [[false; 3]; 5], "{details:?}");
        let a = server.returning(Minor::V41, "a");
        assert!(a.open_and_lock(file(5), WHOLE_FILE, Reclaim).is_ok());
    }
}

/// The server's checksum is what finds these, but one that slips through must do no more harm.
#[test]
fn a_changed_byte_keeps_no_server_from_starting_and_ending_its_grace() {
    let stops = with_a_byte_changed(PLANNED_STOP_1).filter_map(|it| PlannedStop::from_bytes(&it));
    let details = with_a_byte_changed(DETAILS_1).map(|it| start(&it, PlannedStop::default()));
    for server in stops.map(|it| start(&[], it)).chain(details) {
        permitted(&server.returning(Minor::V41, "a"));
        server.stop(0);
        server.pass(LEASE);
        assert!(!server.state.in_grace());
    }
}

#[test]
fn format_1_of_a_4_0_clients_stateids_is_read() {
    let record = ClientRecord::new("b".into(), false, user(1));
    let stop = PlannedStop::from_bytes(PLANNED_STOP_1_OF_4_0).unwrap();
    let server = Server::early().restart_from(vec![record], stop);
    let awaited = || server.state.clients().awaited(server.now()).len();
    let [open, lock] = STATEIDS_OF_4_0.map(|other| StateId { seqid: 1, other });
    server.state.note_stale_release(open, FILE, None);
    assert_eq!(awaited(), 1);
    server
        .state
        .note_stale_release(lock, FILE, Some(Range::ALL));
    assert_eq!(awaited(), 0);
}

#[test]
fn format_1_of_a_stale_delegation_is_read() {
    let record = ClientRecord::new("b".into(), false, user(1));
    let stop = PlannedStop::from_bytes(PLANNED_STOP_1_OF_A_STALE_DELEGATION).unwrap();
    let server = Server::early().restart_from(vec![record], stop);
    let other = server.peer(Minor::V41, "other");
    assert_eq!(other.remove(FILE), Ok(()));
    assert_eq!(other.open(WRITE), Err(Error::Grace));
    assert!(other.open(READ).is_ok());
}

/// The bytes above came from these states. For a new format, add the bytes that this prints.
#[test]
fn what_is_stored_today_is_format_1() {
    let server = Server::early();
    let a = server.peer(Minor::V41, "a");
    a.user.set(Some(7));
    (a.open_and_lock(file(1), (bytes(10, 300), Write), New)).unwrap();
    a.claim(file(2), DENY_WRITE, New).unwrap();
    a.delegation(file(3), Read, New).unwrap();
    a.delegation(file(4), Write, New).unwrap();
    a.take_rights(file(1)).unwrap();
    server.pass(6);
    let (details, stop) = (
        server.records().remove(0).details,
        server.stop(0).to_bytes(),
    );
    let server = Server::early();
    let (open, lock) = server.peer(Minor::V40, "b").hold(bytes(0, 9), Write);
    let of_4_0 = server.stop(0).to_bytes();
    let server = Server::early();
    (server.peer(Minor::V40, "b").delegation(FILE, Read, New)).unwrap();
    let server = server.planned_restart();
    server.returning(Minor::V40, "b");
    let stale = server.stop(0).to_bytes();
    println!(
        "{details:?}\n{stop:?}\n{of_4_0:?}\n{:?}\n{stale:?}",
        [open.other, lock.other]
    );

    // This client has no address, and the order of the entries is no part of the format.
    assert_eq!(details, [&[1, 0], &DETAILS_1[7..]].concat());
    let [mut stop, mut expected] = [stop, PLANNED_STOP_1.to_vec()];
    stop.sort_unstable();
    expected.sort_unstable();
    assert_eq!(stop, expected);
    assert_eq!(stale, PLANNED_STOP_1_OF_A_STALE_DELEGATION);
}
