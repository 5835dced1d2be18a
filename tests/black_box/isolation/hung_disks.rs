//! An exported file system that hangs, as a frozen one does for every change.

use std::fs;

use nfs4_client::{Reply, Result, op};
use nfs4_tests::{Disk, FileSystem, Setup, eventually};
use nfs4_wire::{CompoundArgs, CreateKind, Op};
use nix::sys::signal::{Signal, kill};
use tokio::net::TcpStream;

use crate::administration::commands::listing;
use crate::administration::monitoring::{get, with_metrics};
use crate::administration::service_manager::Manager;

#[tokio::test]
#[ignore = "needs root"]
async fn the_health_check_names_it_and_the_watchdog_is_still_fed() -> Result<()> {
    let (disk, manager) = (Disk::new(FileSystem::Ext4), Manager::new());
    let path = disk.path().display().to_string();
    let table = format!("$ 127.0.0.1(ro)\n{path} 127.0.0.1(rw)");
    let setup = with_metrics(manager.setup(&["WATCHDOG_USEC=400000"]).exports(&table));
    let server = setup.flag("--health-timeout", "1").start();
    let is_healthy = async || Ok(get(&server, "/healthz").0 == 200);
    eventually("health", is_healthy).await?;

    let frozen = disk.freeze();
    let (sound, hung) = (
        server.setup.export.display(),
        "its file system has not answered",
    );
    let verdict = format!("ok {sound}\nfailed {path}: {hung}");
    for _ in 0..20 {
        eventually("a failure", async || {
            let (code, body) = get(&server, "/healthz");
            Ok(code == 503 && body.starts_with(&verdict))
        })
        .await?;
    }
    eventually("a single stuck thread", async || {
        let threads = fs::read_dir(format!("/proc/{}/task", server.pid())).unwrap();
        let names = threads.filter_map(|it| fs::read_to_string(it.ok()?.path().join("comm")).ok());
        Ok(names.filter(|name| name == "health\n").count() == 1)
    })
    .await?;
    assert_eq!(get(&server, "/metrics").0, 200);
    assert_eq!(listing(&server, "status")["exports"][1], path);
    manager.catch_up();
    for _ in 0..3 {
        assert_eq!(manager.next(), "WATCHDOG=1\n");
    }

    drop(frozen);
    eventually("recovery", is_healthy).await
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
