//! Client records that cannot be written.

use std::process::Command;

use nfs4_client::{ClientOptions, Open, Outcome, Result};
use nfs4_tests::{Disk, FileSystem, Setup, StatefulClient, eventually, run};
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
