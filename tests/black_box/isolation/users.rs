//! Users of one connection share its slots and its replies fairly, with no set-up.

use std::io::Write;
use std::net::TcpStream;

use nfs4_client::op::{self, put_fh};
use nfs4_client::{Client, ClientOptions, Result};
use nfs4_tests::rpc::{null_call, read_record};
use nfs4_tests::{Fixture, TIMEOUT};
use nfs4_wire::rpc::{CallHeader, Credential, reply_xid};
use nfs4_wire::{CompoundArgs, PROC_COMPOUND, Stability, StateId, attr, record};

#[tokio::test]
async fn a_full_session_gets_more_slots_only_if_users_compete_with_small_requests() -> Result<()> {
    let fixture = Fixture::new(1).await?;
    fixture.server.chmod("file", 0o666);
    let target_after = async |uids: [u32; 2], bytes| {
        let client = Client::connect(
            fixture.server.address(),
            ClientOptions::minor(1).slots(1).user(uids[0], 0),
        )
        .await?;
        for uid in uids {
            let user = client.as_user(uid, uid);
            user.write(
                &fixture.file,
                StateId::ANONYMOUS,
                0,
                vec![0; bytes],
                Stability::Unstable,
            )
            .await?;
        }
        Result::<_>::Ok((client.session().unwrap().target_highest_slot(), client))
    };
    assert_eq!(target_after([1001, 1001], 1).await?.0, 0);
    assert_eq!(target_after([1001, 1002], 1 << 20).await?.0, 0);
    let (target, client) = target_after([1001, 1002], 1).await?;
    assert_eq!(target, 1023);
    let _first = client.session().unwrap().take_slot().await?;
    nfs4_tests::in_time("a further slot", client.renew()).await
}

#[tokio::test]
async fn a_small_reply_overtakes_queued_reads() -> Result<()> {
    const READS: u32 = 48;
    let fixture = Fixture::new(0).await?;
    fixture.server.write_file("file", vec![7; 1 << 20]);
    let socket = TcpStream::connect(fixture.server.address()).unwrap();
    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    let send = |mut socket: &TcpStream, xid, op| {
        let mut writer = record::begin();
        writer.put(&CallHeader {
            xid,
            procedure: PROC_COMPOUND,
            credential: Credential::sys(0, 0),
            ..null_call()
        });
        writer.put(&CompoundArgs::new(0, vec![put_fh(&fixture.file), op]));
        record::finish(writer)
            .iter()
            .for_each(|piece| socket.write_all(piece).unwrap());
    };
    let before = bytes_read(&fixture);
    (0..READS).for_each(|xid| send(&socket, xid, op::read(StateId::ANONYMOUS, 0, 1 << 20)));
    nfs4_tests::eventually("the reads", async || {
        Ok(bytes_read(&fixture) >= before + (u64::from(READS) << 20))
    })
    .await?;
    let private = nfs4_wire::Attributes {
        mode: Some(0o600),
        ..Default::default()
    };
    send(&socket, READS, op::setattr(StateId::ANONYMOUS, &private));
    nfs4_tests::eventually("SETATTR", async || Ok(fixture.mode("file") == 0o600)).await?;
    // Its sync has ended once a later one has.
    fixture.client.setattr(&fixture.file, &private).await?;
    fixture.client.getattr(&fixture.file, &[attr::MODE]).await?;

    let next_xid = || reply_xid(&read_record(&socket).unwrap()).unwrap();
    let mut order = Vec::from_iter((0..=READS).map(|_| next_xid()));
    assert_ne!(order.last(), Some(&READS));
    order.sort_unstable();
    assert_eq!(order, Vec::from_iter(0..=READS));
    Ok(())
}

fn bytes_read(fixture: &Fixture) -> u64 {
    let counts = std::fs::read_to_string(format!("/proc/{}/io", fixture.server.pid())).unwrap();
    counts.split_whitespace().nth(1).unwrap().parse().unwrap()
}
