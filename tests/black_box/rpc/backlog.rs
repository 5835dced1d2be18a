//! Many records that arrive at once.

use std::io::Write;
use std::net::{Shutdown, TcpStream};
use std::thread;

use nfs4_client::op;
use nfs4_tests::rpc::{compound_record, encoded, marked, null_call, read_record};
use nfs4_tests::{Setup, TIMEOUT};
use nfs4_wire::rpc::{AuthFlavor, CallHeader, Credential, OpaqueAuth, ReplyHeader};
use nfs4_wire::{Op, Reader, attr};

/// Mostly calls that need no wait, and now and then each other kind of record.
fn call(xid: u32) -> Vec<u8> {
    let mut record = match xid % 211 {
        0 => marked(&encoded(&CallHeader {
            credential: Credential::Other(OpaqueAuth {
                flavor: AuthFlavor::DH,
                ..OpaqueAuth::NONE
            }),
            ..null_call()
        })),
        1 => {
            let message = encoded(&null_call());
            [&8_u32.to_be_bytes(), &message[..8], &marked(&message[8..])].concat()
        }
        2 => [
            marked(&encoded(&null_call())),
            marked(&encoded(&ReplyHeader::success(0))),
        ]
        .concat(),
        // This one moves to a worker.
        n if n % 7 == 0 => compound_record(vec![Op::PutRootFh, op::getattr(&[attr::SPACE_FREE])]),
        n if n % 3 == 0 => marked(&encoded(&null_call())),
        _ => compound_record(vec![Op::PutRootFh, Op::GetFh]),
    };
    record[4..8].copy_from_slice(&xid.to_be_bytes());
    record
}

#[test]
fn each_call_is_answered_once_even_after_the_peer_stops_sending() {
    const CALLS: u32 = 3000;
    for limit in ["requests=2048", "requests=40"] {
        let server = Setup::with_limit(limit).start();
        let socket = TcpStream::connect(server.address()).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        let calls: Vec<u8> = (0..CALLS).flat_map(call).collect();
        let mut answered: Vec<u32> = thread::scope(|scope| {
            scope.spawn(|| {
                (&socket).write_all(&calls).unwrap();
                socket.shutdown(Shutdown::Write).unwrap();
            });
            let replies = std::iter::from_fn(|| read_record(&socket));
            let headers = replies.map(|it| Reader::new(it).get::<ReplyHeader>().unwrap());
            headers
                .inspect(|it| assert_eq!(it.outcome.is_err(), it.xid % 211 == 0))
                .map(|it| it.xid)
                .collect()
        });
        answered.sort_unstable();
        assert!(answered.iter().copied().eq(0..CALLS), "{}", answered.len());
    }
}
