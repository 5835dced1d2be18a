//! Releasing much state holds up no other file, and one address cannot take all client IDs.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use nfs4_client::{Client, ClientOptions, Open, Outcome, Result};
use nfs4_export::Call;
use nfs4_tests::{
    Fixture, LocalProgram, Setup, StatefulClient, eventually, in_every_minor, in_time,
};
use nfs4_wire::LockType::Write;
use nfs4_wire::callback::CbOp;
use nfs4_wire::{Status, attr};

use crate::in_process::{CallBlocker, InProcessServer};

in_every_minor!(releasing_many_ranges_holds_up_only_that_files_locks);

const RANGES: u64 = 100;

async fn releasing_many_ranges_holds_up_only_that_files_locks(minor: u32) -> Result<()> {
    let blocker = CallBlocker::new();
    let server = InProcessServer::start(blocker.clone());
    let connect = async || StatefulClient::new(server.client(minor).await).await;
    let (mut a, mut b, mut other) = (connect().await?, connect().await?, connect().await?);
    for (stateful, first) in [(&mut a, 0), (&mut b, 2)] {
        stateful.open(Open::read_write().create(0o666)).await?;
        for index in 0..RANGES {
            stateful.lock(Write, first + 4 * index, 1).await?;
        }
    }

    let blocked = blocker.block_next(|call| matches!(call, Call::Unlock { .. }));
    let closing = tokio::spawn(async move { a.close().await });
    let held = blocked.await;
    let locking = tokio::spawn(async move { b.lock(Write, 0, 1).await.map(|_| b) });
    other.open(Open::read_write()).await?;
    other.close().await?;
    let how = Open::read_write().create(0o666);
    let file = other.opener.open(&other.root, "other", how).await?;
    (other.locker)
        .lock(&mut other.opener, &file, Write, 0, 1)
        .await?;
    assert!(!locking.is_finished());

    drop(held);
    in_time("CLOSE", closing).await.unwrap()?;
    let _b = in_time("LOCK", locking).await.unwrap()?;
    let local = LocalProgram::at(&server.path("file"));
    let last = 4 * (RANGES as i64 - 1);
    let is_free = [0, 2, 4, last, last + 2].map(|at| local.lock(at, 1));
    assert_eq!(is_free, [false, false, true, true, false]);
    Ok(())
}

#[tokio::test]
async fn a_rebooted_client_does_not_wait_for_its_earlier_ranges() -> Result<()> {
    let blocker = CallBlocker::new();
    let server = InProcessServer::start(blocker.clone());
    let mut old = StatefulClient::new(server.client(1).await).await?;
    old.open(Open::read_write().create(0o666)).await?;
    for index in 0..2 * RANGES {
        old.lock(Write, 2 * index, 1).await?;
    }
    old.stop_renewing();

    let blocked = blocker.block_next(|call| matches!(call, Call::Unlock { .. }));
    let client = Client::connect(server.address(), old.client.options().clone().rebooted());
    let mut new = StatefulClient::new(client.await?).await?;
    let _held = blocked.await;
    new.client
        .getattr(&old.file().handle, &[attr::SIZE])
        .await?;
    let how = Open::read_write().create(0o666);
    let file = new.opener.open(&new.root, "other", how).await?;
    new.opener.close(&file).await
}

#[tokio::test]
async fn a_local_open_waits_until_a_lapsed_clients_ranges_are_unlocked() -> Result<()> {
    let blocker = CallBlocker::new();
    let server = InProcessServer::start_with(blocker.clone(), |config| {
        config.lease = Duration::from_secs(1);
        config.limits.set("workers=1").unwrap();
    });
    let mut silent = StatefulClient::new(server.client(1).await).await?;
    silent.open(Open::read_write().create(0o666)).await?;
    for index in 0..2 * RANGES {
        silent.lock(Write, 2 * index, 1).await?;
    }
    silent.stop_renewing();
    let path = server.path("file");
    let inode = format!(":{} ", fs::metadata(&path).unwrap().ino());
    let is_lease = |line: &str| line.contains("LEASE") && line.contains(&inode);
    let is_guarded = || {
        fs::read_to_string("/proc/locks")
            .unwrap()
            .lines()
            .any(is_lease)
    };
    eventually("the guard", async || Ok(is_guarded())).await?;
    // This takes the one worker, which has therefore finished with the guard.
    let mut other = StatefulClient::new(server.client(1).await).await?;
    let how = Open::read_write().create(0o666);
    other.opener.open(&other.root, "other", how).await?;

    let blocked = blocker.block_next(|call| matches!(call, Call::Unlock { .. }));
    let (has_locked, program) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || {
        // The server would take an open by this process for its own.
        nfs4_tests::run(std::process::Command::new("cat").arg(&path));
        has_locked.send(LocalProgram::at(&path).lock(0, 0))
    });
    let held = blocked.await;
    other.client.renew().await?;
    drop(held);
    assert!(in_time("the open", program).await.unwrap());
    Ok(())
}

#[tokio::test]
async fn one_readdir_recalls_all_that_a_silent_holder_has_in_the_directory() -> Result<()> {
    let fixture = Fixture::new(1).await?;
    let mut holder =
        StatefulClient::with_delegation(&fixture.server, 1, Open::read_write()).await?;
    for name in ["a", "b", "c"] {
        fixture.server.write_file(name, "");
        holder.obtain_delegation(name, Open::read_write()).await?;
    }
    // Its automatic answer to CB_GETATTR holds no attributes, and it returns nothing.
    let listed = fixture.client.readdir(&fixture.root, &[attr::SIZE]).await;
    assert_eq!(listed.status(), Status::DELAY);
    let asked = holder.callback().await;
    assert!(matches!(asked.op(), Some(CbOp::GetAttr(_))));
    for _ in 0..4 {
        let callback = holder.callback().await;
        assert!(matches!(callback.op(), Some(CbOp::Recall(_))));
    }
    Ok(())
}

#[tokio::test]
async fn one_address_cannot_take_every_client() -> Result<()> {
    let server = Setup::with_limit("clients=16").start();
    let connect = async |host| {
        let mut options = ClientOptions::minor(1);
        options.connect.source = Some([127, 0, 0, host].into());
        Client::connect(server.address(), options).await
    };
    let mut clients = Vec::new();
    for _ in 0..15 {
        clients.push(connect(2).await?);
    }
    assert_eq!(connect(2).await.status(), Status::NOSPC);
    server.wait_for_log("127.0.0.2 has the most, 15; raise the limit `clients`");
    connect(3).await.map(drop)
}
