//! Client records that cannot be written.

use std::fs::File;
use std::io::Write;
use std::process::Command;

use nfs4_client::{ClientOptions, Open, Outcome, Result};
use nfs4_tests::{Disk, FileSystem, Server, Setup, StatefulClient, eventually, run};
use nfs4_wire::{LockType, StateId, Status};

#[tokio::test]
#[ignore = "needs root"]
async fn a_failing_state_directory_refuses_only_state_that_it_cannot_record() -> Result<()> {
    let disk = Disk::new(FileSystem::Ext4);
    let mut server = Setup {
        state_dir: disk.path().join("state"),
        ..Setup::privileged()
    }
    .start();
    server.write_file("file", "text");
    let mut known = StatefulClient::with_open_file(&server, 1).await?;

    // ext4 refuses to write an immutable file even through a descriptor that is open.
    let records = disk.path().join("state/clients.redb");
    run(Command::new("chattr").arg("+i").arg(&records));
    let mut newcomer = StatefulClient::connect(&server, ClientOptions::minor(1)).await?;
    assert_eq!(
        newcomer.open(Open::read()).await.status(),
        Status::SERVERFAULT
    );
    server.wait_for_log("clients.redb");
    let file = newcomer.client.lookup_path("file").await?;
    assert_eq!(
        newcomer
            .client
            .read(&file, StateId::ANONYMOUS, 0, 10)
            .await?
            .data,
        "text"
    );
    known.lock(LockType::Write, 0, 1).await?;

    run(Command::new("chattr").arg("-i").arg(&records));
    eventually("recovery", async || {
        Ok(newcomer.open(Open::read()).await.is_ok())
    })
    .await?;
    server.restart();
    for stateful in [known, newcomer] {
        stateful.reconnect(&server).await?.reclaim_open().await?;
    }
    Ok(())
}

fn set_immutable(server: &Server, flag: &str) {
    let records = server.setup.state_dir.join("clients.redb");
    run(Command::new("chattr").arg(flag).arg(records));
}

fn start_on(disk: &Disk) -> Server {
    let setup = Setup {
        state_dir: disk.path().join("state"),
        ..Setup::privileged()
    };
    let server = setup.start();
    server.write_file("file", "");
    server
}

async fn assert_lock_is_protected_and_reclaimed(
    server: &Server,
    holder: &StatefulClient,
) -> Result<()> {
    let other = StatefulClient::new(server.client(1).await).await?;
    let tested = (other.locker).test(&holder.file().handle, LockType::Write, 0, 1);
    assert_eq!(tested.await.status(), Status::GRACE);
    let mut back = holder.reconnect(server).await?;
    back.reclaim_open().await?;
    back.reclaim_lock(0, 1).await.map(drop)
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_lock_that_could_not_be_recorded_outlasts_power_cuts() -> Result<()> {
    let disk = Disk::new(FileSystem::Ext4);
    let mut server = start_on(&disk);
    let mut holder = StatefulClient::with_open_file(&server, 1).await?;
    set_immutable(&server, "+i");
    holder.lock(LockType::Write, 0, 1).await?;
    // The second start finds what the first one wrote, before the client came back.
    for _ in 0..2 {
        server.kill();
        disk.cut_power();
        set_immutable(&server, "-i");
        server.restart();
    }
    assert_eq!(server.log().matches("may be out of date").count(), 1);
    assert_eq!(server.log().matches("at 127.0.0.1").count(), 2);
    assert_lock_is_protected_and_reclaimed(&server, &holder).await
}

#[tokio::test]
#[ignore = "needs root"]
async fn the_records_catch_up_by_themselves() -> Result<()> {
    let disk = Disk::new(FileSystem::Ext4);
    let mut server = start_on(&disk);
    let mut holder = StatefulClient::with_open_file(&server, 1).await?;
    set_immutable(&server, "+i");
    holder.lock(LockType::Write, 0, 1).await?;
    let marker = server.setup.state_dir.join("clients.current");
    assert!(!marker.exists());
    set_immutable(&server, "-i");
    eventually("the marker", async || Ok(marker.exists())).await?;
    server.restart();
    assert!(!server.log().contains("may be out of date"));
    assert_lock_is_protected_and_reclaimed(&server, &holder).await
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_stop_while_the_records_are_behind_is_treated_as_a_crash() -> Result<()> {
    let disk = Disk::new(FileSystem::Ext4);
    let mut server = start_on(&disk);
    let mut holder = StatefulClient::with_open_file(&server, 1).await?;
    set_immutable(&server, "+i");
    holder.lock(LockType::Write, 0, 1).await?;
    assert!(server.stop().success());
    set_immutable(&server, "-i");
    server.restart();
    server.wait_for_log("cannot record the planned stop");
    assert_lock_is_protected_and_reclaimed(&server, &holder).await
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_full_disk_stops_neither_a_lock_nor_a_restart() -> Result<()> {
    let disk = Disk::new(FileSystem::Ext4);
    let mut server = start_on(&disk);
    let holder = StatefulClient::with_open_file(&server, 1).await?;
    assert!(server.stop().success());
    let mut filler = File::create(disk.path().join("filler")).unwrap();
    let mut fill = || {
        for size in [1 << 20, 4096] {
            while filler.write_all(&vec![0; size]).is_ok() {}
            filler.sync_all().unwrap();
        }
    };
    fill();
    server.restart();
    fill();
    let mut holder = holder.reconnect(&server).await?;
    holder.reclaim_open().await?;
    holder.client.reclaim_complete().await?;
    holder.lock(LockType::Write, 0, 1).await?;
    assert!(server.stop().success());
    server.restart();
    assert_lock_is_protected_and_reclaimed(&server, &holder).await
}
