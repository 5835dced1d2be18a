//! SIGTERM: the server answers the requests in flight, flushes, and exits.

use nfs4_client::{Open, Reply, Result, op};
use nfs4_tests::{Disk, FileSystem, Fixture, Setup, eventually};
use nfs4_wire::{CompoundArgs, CreateKind, Op};
use nix::sys::signal::{Signal, kill};
use tokio::net::TcpStream;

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
