//! A panic, a file system that hangs and a state directory that is full spoil only what they touch.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::SeqCst;
use std::{fs, io};

use nfs4_client::{ClientOptions, Open, Outcome, Result};
use nfs4_export::{Call, Hook};
use nfs4_tests::{
    Disk, FileSystem, InProcess, Party, Setup, eventually, in_every_minor, in_time, run,
};
use nfs4_wire::flags::share_deny;
use nfs4_wire::{LockType, Stability, StateId, Status, attr};
use tokio::task::JoinSet;

use crate::administration::limits::limit;

in_every_minor!(a_panic_answers_serverfault_and_leaves_no_lock_held);

/// Panics once in each kind of call.
#[derive(Default)]
struct Panics(AtomicU8);

impl Hook for Panics {
    fn before(&self, call: Call<'_>) -> io::Result<()> {
        let kind = match call {
            Call::Open { .. } => 1,
            Call::Write { .. } => 2,
            _ => return Ok(()),
        };
        assert!(self.0.fetch_or(kind, SeqCst) & kind != 0, "injected");
        Ok(())
    }
}

async fn a_panic_answers_serverfault_and_leaves_no_lock_held(minor: u32) -> Result<()> {
    let server = InProcess::start(Arc::new(Panics::default()));
    let mut party = Party::new(server.client(minor).await).await?;
    let exclusive = Open::read_write().create(0o644).deny(share_deny::BOTH);
    assert_eq!(
        party.open(exclusive.clone()).await.status(),
        Status::SERVERFAULT
    );
    in_time("the next OPEN", party.open(exclusive)).await?;

    let (client, file) = (&party.client, party.file());
    let write = async || {
        client
            .write(&file.handle, file.stateid, 0, "text", Stability::FileSync)
            .await
    };
    assert_eq!(write().await.status(), Status::SERVERFAULT);
    in_time("the next WRITE", write()).await?;
    assert_eq!(
        client.read(&file.handle, file.stateid, 0, 10).await?.data,
        "text"
    );
    party.close().await
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_frozen_file_system_holds_up_only_its_own_requests() -> Result<()> {
    let disk = Disk::new(FileSystem::Ext4);
    let table = format!(
        "$ *(rw,insecure,no_root_squash)\n{} *(rw,insecure,no_root_squash)",
        disk.path().display()
    );
    let server = Setup {
        user: None,
        ..limit("requests=16,workers=4")
    }
    .lease(4)
    .exports(&table)
    .start();
    server.write_file("file", "");
    let client = server.client(1).await;
    let (hung, well) = (
        client.lookup_path(disk.path().to_str().unwrap()).await?,
        client
            .lookup_path(server.path("").to_str().unwrap())
            .await?,
    );
    let mut holder = Party::new(client.clone()).await?;
    holder.root = well.clone();
    holder.open(Open::read_write()).await?;
    holder.lock(LockType::Write, 0, 1).await?;
    // Closing this one will need the disk.
    fs::write(disk.path().join("removed"), "text").unwrap();
    client.lookup(&hung, "removed").await?;
    fs::remove_file(disk.path().join("removed")).unwrap();

    let frozen = disk.freeze();
    let mut waiting = JoinSet::new();
    for name in 0..40 {
        let (client, hung) = (client.clone(), hung.clone());
        waiting.spawn(async move { client.mkdir(&hung, name.to_string(), 0o755).await.status() });
    }
    assert_eq!(
        in_time("an overflow", waiting.join_next())
            .await
            .unwrap()
            .unwrap(),
        Status::DELAY
    );
    in_time("the other file system", client.mkdir(&well, "made", 0o755)).await?;
    server.outlast_a_lease().await;
    holder.unlock(0, 1).await?;

    drop(frozen);
    let statuses = in_time("the thaw", waiting.join_all()).await;
    let made = statuses
        .iter()
        .filter(|&&status| status == Status::OK)
        .count();
    assert!(
        made >= 8
            && statuses
                .iter()
                .all(|status| [Status::OK, Status::DELAY].contains(status))
    );
    assert_eq!(client.readdir(&hung, &[attr::TYPE]).await?.len(), made + 1);
    Ok(())
}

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
    let mut known = Party::with_open_file(&server, 1).await?;

    // ext4 refuses to write an immutable file even through a descriptor that is open.
    let records = disk.path().join("state/clients.redb");
    run(Command::new("chattr").arg("+i").arg(&records));
    let mut newcomer = Party::connect(&server, ClientOptions::minor(1)).await?;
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
    for party in [known, newcomer] {
        party.come_back(&server).await?.reclaim_open().await?;
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn every_thread_has_only_the_capabilities_that_serving_needs() -> Result<()> {
    // CHOWN, DAC_OVERRIDE, DAC_READ_SEARCH, FOWNER, FSETID, SETGID, SETUID, MKNOD and LEASE.
    const NEEDED: &str = "00000000180000df";
    let server = Setup::privileged().start();
    let client = server.client(1).await;
    client
        .as_user(4000, 4000)
        .mkdir(&client.root().await?, "made", 0o755)
        .await?;
    for thread in fs::read_dir(format!("/proc/{}/task", server.pid())).unwrap() {
        let status = fs::read_to_string(thread.unwrap().path().join("status")).unwrap();
        for set in ["CapPrm", "CapEff", "CapBnd"] {
            assert!(status.contains(&format!("{set}:\t{NEEDED}")), "{status}");
        }
        assert!(status.contains("NoNewPrivs:\t1"));
    }
    Ok(())
}
