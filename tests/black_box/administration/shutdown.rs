//! SIGTERM: the server answers the requests in flight, flushes, and exits.

use std::io::Write;
use std::time::Duration;
use std::{fs, thread};

use nfs4_client::{Open, Outcome, Reply, Result, op};
use nfs4_tests::rpc::{compound_record, read_record};
use nfs4_tests::{
    Disk, FileSystem, Fixture, Server, Setup, StatefulClient, ask, eventually, sized,
};
use nfs4_wire::{CompoundArgs, CreateKind, Op, StateId, Status};
use nix::sys::signal::{Signal, kill};
use tokio::net::TcpStream;

const GAVE_UP_ON_PEER: &str = "does not read its replies";

#[tokio::test]
async fn sigterm_stops_it_though_a_client_has_a_file_open() -> Result<()> {
    let mut fixture = Fixture::new(1).await?;
    fixture.open("a", "file", Open::read()).await?;
    assert!(fixture.server.stop().success());
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn sigterm_flushes_what_no_client_has_committed() -> Result<()> {
    let disk = Disk::new(FileSystem::Ext4);
    let setup = Setup {
        export: disk.path(),
        ..Setup::privileged()
    };
    let mut fixture = Fixture::with(setup, 1).await?;
    disk.sync();
    let (_owner, file) = fixture.open("a", "file", Open::write()).await?;
    fixture.write(&file.handle, file.stateid).await?;
    assert!(fixture.server.stop().success());
    disk.cut_power();
    assert_eq!(fixture.contents("file"), "x123456789");
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn sigterm_refuses_connections_and_answers_the_request_that_waits() -> Result<()> {
    let disk = Disk::new(FileSystem::Ext4);
    let mut server = Setup {
        export: disk.path(),
        ..Setup::privileged()
    }
    .start();
    let client = server.client(0).await;
    let connection = client.connection();

    let frozen = disk.freeze();
    let create = op::create("made", CreateKind::Directory, op::mode(0o755));
    let request = CompoundArgs::new(0, vec![Op::PutRootFh, create]);
    let pending = connection.send_compound(connection.next_xid(), client.credential(), &request);
    // Requests are read in order.
    connection.null().await?;
    kill(server.pid(), Signal::SIGTERM).unwrap();
    let refuses = async || Ok(TcpStream::connect(server.address()).await.is_err());
    eventually("a refused connection", refuses).await?;

    drop(frozen);
    Reply::check(pending.compound().await?)?;
    assert!(server.stop().success());
    assert!(server.path("made").is_dir());
    Ok(())
}

/// Sends requests until the server closes. Each makes a directory, and has a large reply, so that
/// replies queue up in the server's socket.
fn make_directories(server: &Server, round: usize) -> std::net::TcpStream {
    let socket = std::net::TcpStream::connect(server.address()).unwrap();
    let mut sender = socket.try_clone().unwrap();
    let request = move |number: usize| {
        let name = format!("{round}-{number}");
        let create = op::create(name, CreateKind::Directory, op::mode(0o755));
        let read = op::read(StateId::ANONYMOUS, 0, 64 << 10);
        compound_record(vec![
            Op::PutRootFh,
            create,
            Op::PutRootFh,
            op::lookup("file"),
            read,
        ])
    };
    thread::spawn(move || (0..).try_for_each(|number| sender.write_all(&request(number))));
    socket
}

fn serve_a_large_file() -> Server {
    let server = Setup::privileged()
        .options("async")
        .flag("--limit", "requests=32")
        .start();
    server.write_file("file", vec![0; 64 << 10]);
    server
}

/// The next server would run a request again whose reply was lost, and answer EXIST.
#[test]
fn every_request_that_has_run_is_answered_though_the_client_keeps_sending() {
    let mut server = serve_a_large_file();
    for round in 0..sized(2, 20) {
        let (socket, logged) = (make_directories(&server, round), server.log().len());
        assert!(read_record(&socket).is_some());
        let reader = thread::spawn(move || {
            let replies = std::iter::from_fn(|| read_record(&socket));
            1 + (replies.inspect(|_| thread::sleep(Duration::from_millis(2)))).count()
        });
        thread::sleep(Duration::from_millis(100));
        if round % 2 == 0 {
            assert!(server.stop().success());
            server.restart();
        } else {
            assert_eq!(ask(&server, &["upgrade"]).0, 0);
        }
        let answered = reader.join().unwrap();
        let names = fs::read_dir(server.path(""))
            .unwrap()
            .map(|it| it.unwrap().file_name());
        let prefix = format!("{round}-");
        let made = names
            .filter(|it| it.to_str().unwrap().starts_with(&prefix))
            .count();
        // A loaded machine can hold the reader up for so long.
        if !server.log()[logged..].contains(GAVE_UP_ON_PEER) {
            assert_eq!(answered, made, "in round {round}");
        }
    }
}

#[tokio::test]
async fn a_client_that_takes_no_replies_does_not_hold_up_the_stop() -> Result<()> {
    let mut server = serve_a_large_file();
    let socket = make_directories(&server, 0);
    // More than the client's socket can hold.
    eventually("40 replies", async || Ok(server.path("0-40").exists())).await?;
    assert!(server.stop().success());
    let log = server.log();
    assert!(
        log.contains(GAVE_UP_ON_PEER) && !log.contains("gave up"),
        "{log}"
    );
    drop(socket);
    Ok(())
}

#[tokio::test]
async fn a_request_that_waits_for_a_recall_is_told_to_try_again() -> Result<()> {
    let mut fixture = Fixture::new(1).await?;
    let holder = StatefulClient::with_delegation(&fixture.server, 1, Open::read()).await?;
    let (removed, ()) = tokio::join!(fixture.on(&fixture.root, op::remove("file")), async {
        holder.recall().await;
        kill(fixture.server.pid(), Signal::SIGTERM).unwrap();
    });
    assert_eq!(removed.status(), Status::DELAY);
    assert!(fixture.server.wait_for_exit().success() && fixture.exists("file"));
    Ok(())
}
