//! An exported file system that hangs, as a frozen one does for every change.

use std::fs;

use nfs4_client::{Open, Outcome, Result};
use nfs4_tests::http::{get, with_metrics};
use nfs4_tests::{
    Disk, FileSystem, ServiceManager, Setup, StatefulClient, eventually, in_time, listing,
};
use nfs4_wire::{LockType, Status, attr};
use tokio::task::JoinSet;

#[tokio::test]
#[ignore = "needs root"]
async fn the_health_check_names_a_hung_export_and_the_watchdog_is_still_fed() -> Result<()> {
    let (disk, manager) = (Disk::new(FileSystem::Ext4), ServiceManager::create());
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
    manager.discard_messages();
    for _ in 0..3 {
        assert_eq!(manager.next(), "WATCHDOG=1\n");
    }

    drop(frozen);
    eventually("recovery", is_healthy).await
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
        ..Setup::with_limit("requests=16,workers=4")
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
    let mut holder = StatefulClient::new(client.clone()).await?;
    holder.root = well.clone();
    holder.open(Open::read_write()).await?;
    holder.lock(LockType::Write, 0, 1).await?;
    // Closing this removed file will need the disk.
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
    server.wait_for_lease_expiry().await;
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
