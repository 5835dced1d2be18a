//! A peer that stalls costs bounded memory, and is disconnected.

use std::fs;
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use nfs4_client::{Connection, Open, Outcome, Result, op};
use nfs4_tests::rpc::compound_record;
use nfs4_tests::{Fixture, Server, Setup, TIMEOUT, in_time, sized};
use nfs4_wire::{Op, StateId, Status, record};
use tokio::task::JoinSet;

fn connect(server: &Server) -> TcpStream {
    let stream = TcpStream::connect(server.address()).unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    stream
}

fn assert_is_closed(mut stream: TcpStream) {
    let end = stream.read_to_end(&mut Vec::new());
    assert!(!end.is_err_and(|error| error.kind() == ErrorKind::WouldBlock));
}

/// The server's peak resident size.
fn peak_mib(server: &Server) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
    let line = status
        .lines()
        .find(|line| line.starts_with("VmHWM:"))
        .unwrap();
    line.split_whitespace()
        .nth(1)
        .unwrap()
        .parse::<u64>()
        .unwrap()
        >> 10
}

#[tokio::test]
async fn half_a_record_costs_only_its_bytes_and_is_closed() -> Result<()> {
    let server = Setup::with_limit("stall-seconds=2").start();
    let (client, before) = (server.client(1).await, peak_mib(&server));
    let start = [
        compound_record(vec![Op::PutRootFh]),
        record::mark(1 << 20).to_be_bytes().into(),
        vec![0; 100],
    ]
    .concat();
    let stall = |_| {
        let mut stream = connect(&server);
        stream.write_all(&start).unwrap();
        stream
    };
    (0..200)
        .map(stall)
        .collect::<Vec<_>>()
        .into_iter()
        .for_each(assert_is_closed);
    server.wait_for_log("in the middle of a request");
    assert!(peak_mib(&server) < before + 50);
    client.renew().await
}

#[tokio::test]
async fn a_peer_that_never_reads_is_buffered_within_the_limit_and_closed() -> Result<()> {
    let fixture = Fixture::with(
        Setup::with_limit("stall-seconds=2,connection-buffer-mib=4,workers=4"),
        1,
    )
    .await?;
    fs::write(fixture.server.path("file"), vec![1; 1 << 20]).unwrap();
    let before = peak_mib(&fixture.server);
    // The file has no descriptor yet, so the READs queue for a worker before any has a reply.
    let ops = vec![
        op::put_fh(&fixture.file),
        op::read(StateId::ANONYMOUS, 0, 1 << 20),
    ];
    let mut stream = connect(&fixture.server);
    stream.write_all(&compound_record(ops).repeat(400)).unwrap();
    fixture
        .client
        .read(&fixture.file, StateId::ANONYMOUS, 0, 10)
        .await?;
    fixture.server.wait_for_log("does not read its replies");
    assert_is_closed(stream);
    assert!(peak_mib(&fixture.server) < before + 100);
    Ok(())
}

#[tokio::test]
async fn a_peer_that_asks_for_nothing_is_closed_and_a_quiet_client_is_not() -> Result<()> {
    let server = Setup::with_limit("stall-seconds=2").start();
    let client = server.client(1).await;
    let stranger = Connection::connect(server.address()).await?;
    in_time("the close", stranger.closed()).await;
    server.wait_for_log("no request that succeeded");
    client.renew().await
}

#[tokio::test]
async fn two_clients_race_for_the_same_names_with_few_descriptors() -> Result<()> {
    const STREAMS: usize = 16;
    let names = sized(3_000, 100_000);
    let wrapper = ["sh", "-c", r#"ulimit -n 1024 && exec "$@""#, "sh"]
        .map(String::from)
        .into();
    let server = Setup {
        wrapper,
        ..Setup::privileged()
    }
    .options("async")
    .start();
    let mut streams = JoinSet::new();
    for client in [server.client(1).await, server.client(0).await] {
        let root = client.root().await?;
        for stream in 0..STREAMS {
            let (mut owner, root) = (client.open_owner(stream.to_string()), root.clone());
            streams.spawn(async move {
                let mut made = 0;
                for name in (stream..names).step_by(STREAMS) {
                    let opened = owner
                        .open(&root, name.to_string(), Open::write().create_new(0o644))
                        .await;
                    if opened.status() != Status::EXIST {
                        owner.close(&opened?).await?;
                        made += 1;
                    }
                }
                Result::Ok(made)
            });
        }
    }
    assert_eq!(
        streams
            .join_all()
            .await
            .into_iter()
            .sum::<Result<usize>>()?,
        names
    );
    assert_eq!(fs::read_dir(server.path("")).unwrap().count(), names);
    Ok(())
}
