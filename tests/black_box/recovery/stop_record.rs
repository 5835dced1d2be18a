//! The record of a planned stop: it is used once, and any fault in it makes the stop a crash.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use nfs4_client::{Outcome, Result};
use nfs4_tests::{Disk, FileSystem, Server, Setup, StatefulClient, run};
use nfs4_wire::LockType::Write;
use nfs4_wire::Status;
use nix::sys::stat::Mode;

const PLANNED: &str = "the last stop was planned";
const UNPLANNED: &str = "there is no record of a planned stop";
const IGNORED: &str = "ignoring the record of the planned stop";

fn record(server: &Server) -> PathBuf {
    server.setup.state_dir.join("planned-stop")
}

/// A server, and a client that has locked the first ten bytes of its file.
async fn start(setup: Setup) -> Result<(Server, StatefulClient)> {
    let server = setup.start();
    server.write_file("file", "");
    let mut holder = StatefulClient::with_open_file(&server, 1).await?;
    holder.lock(Write, 0, 10).await?;
    Ok((server, holder))
}

/// Kills the server if it runs, starts it, and checks what the new run logs.
#[track_caller]
fn restart_logging(server: &mut Server, phrases: &[&str]) {
    server.kill();
    let earlier = server.log().len();
    server.restart();
    let log = server.log();
    for phrase in phrases {
        assert!(log[earlier..].contains(phrase), "{phrase}");
    }
}

async fn assert_protected_and_reclaimed(
    server: &Server,
    holder: &StatefulClient,
    offset: u64,
) -> Result<StatefulClient> {
    let other = StatefulClient::new(server.client(1).await).await?;
    let tested = other
        .locker
        .test(&holder.file().handle, Write, offset, 1)
        .await;
    assert_eq!(tested.status(), Status::GRACE);
    let mut back = holder.reconnect(server).await?;
    back.reclaim_open().await?;
    back.reclaim_lock(offset, 10).await?;
    back.client.reclaim_complete().await?;
    Ok(back)
}

async fn lock_granted_after_the_stop_outlasts_a_crash(put_back: bool) -> Result<()> {
    let (mut server, _absent) = start(Setup::default()).await?;
    assert!(server.stop().success());
    let copy = fs::read(record(&server)).unwrap();
    restart_logging(&mut server, &[PLANNED]);
    let mut later = StatefulClient::with_open_file(&server, 1).await?;
    later.lock(Write, 20, 10).await?;
    server.kill();
    assert!(!record(&server).exists());
    if put_back {
        fs::write(record(&server), copy).unwrap();
    }
    restart_logging(&mut server, &[UNPLANNED]);
    assert_protected_and_reclaimed(&server, &later, 20).await?;
    assert!(!record(&server).exists());
    Ok(())
}

#[tokio::test]
async fn the_record_is_used_once() -> Result<()> {
    lock_granted_after_the_stop_outlasts_a_crash(false).await
}

#[tokio::test]
async fn a_record_that_is_put_back_after_a_crash_is_not_used() -> Result<()> {
    lock_granted_after_the_stop_outlasts_a_crash(true).await
}

#[tokio::test]
async fn the_record_of_an_earlier_stop_is_not_used() -> Result<()> {
    let (mut server, holder) = start(Setup::default()).await?;
    assert!(server.stop().success());
    let earlier = fs::read(record(&server)).unwrap();
    server.restart();
    let mut holder = assert_protected_and_reclaimed(&server, &holder, 0).await?;
    holder.unlock(0, 10).await?;
    holder.lock(Write, 20, 10).await?;
    assert!(server.stop().success());
    fs::write(record(&server), earlier).unwrap();
    restart_logging(&mut server, &[IGNORED, UNPLANNED]);
    assert_protected_and_reclaimed(&server, &holder, 20)
        .await
        .map(drop)
}

#[tokio::test]
async fn any_damage_is_treated_as_a_crash() -> Result<()> {
    fn edit(path: &Path, change: fn(&mut Vec<u8>)) {
        let mut bytes = fs::read(path).unwrap();
        change(&mut bytes);
        fs::write(path, bytes).unwrap();
    }
    let damages: [fn(&Path); 8] = [
        |path| edit(path, |bytes| *bytes.last_mut().unwrap() ^= 1),
        |path| edit(path, |bytes| bytes.truncate(bytes.len() - 1)),
        |path| edit(path, |bytes| bytes.push(0)),
        |path| edit(path, |bytes| bytes.fill(0)),
        |path| edit(path, Vec::clear),
        |path| fs::remove_file(path).unwrap(),
        |path| {
            fs::remove_file(path).unwrap();
            nix::unistd::mkfifo(path, Mode::S_IRWXU).unwrap();
        },
        |path| {
            fs::remove_file(path).unwrap();
            fs::create_dir(path).unwrap();
        },
    ];
    let (mut server, mut holder) = start(Setup::default()).await?;
    for damage in damages {
        assert!(server.stop().success());
        damage(&record(&server));
        restart_logging(&mut server, &[IGNORED, UNPLANNED]);
        holder = assert_protected_and_reclaimed(&server, &holder, 0).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_stop_that_cannot_write_the_record_succeeds() -> Result<()> {
    let (mut server, holder) = start(Setup::default()).await?;
    fs::create_dir(record(&server)).unwrap();
    assert!(server.stop().success());
    assert!(server.log().contains("cannot record the planned stop"));
    restart_logging(&mut server, &[UNPLANNED]);
    assert_protected_and_reclaimed(&server, &holder, 0)
        .await
        .map(drop)
}

fn on_disk(disk: &Disk) -> Setup {
    Setup {
        state_dir: disk.path().join("state"),
        ..Setup::privileged()
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_record_without_its_token_is_removed() -> Result<()> {
    let disk = Disk::new(FileSystem::Ext4);
    let (mut server, holder) = start(on_disk(&disk)).await?;
    let records = disk.path().join("state/clients.redb");
    run(Command::new("chattr").arg("+i").arg(&records));
    assert!(server.stop().success());
    run(Command::new("chattr").arg("-i").arg(&records));
    assert!(server.log().contains("cannot record the planned stop"));
    assert!(!record(&server).exists());
    restart_logging(&mut server, &[UNPLANNED]);
    assert_protected_and_reclaimed(&server, &holder, 0)
        .await
        .map(drop)
}

#[tokio::test]
#[ignore = "needs root"]
async fn the_record_and_its_use_each_outlast_a_power_cut() -> Result<()> {
    let disk = Disk::new(FileSystem::Ext4);
    let (mut server, holder) = start(on_disk(&disk)).await?;
    assert!(server.stop().success());
    disk.cut_power();
    restart_logging(&mut server, &[PLANNED]);
    server.kill();
    disk.cut_power();
    restart_logging(&mut server, &[UNPLANNED]);
    assert_protected_and_reclaimed(&server, &holder, 0)
        .await
        .map(drop)
}
