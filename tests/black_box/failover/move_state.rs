//! `nfs4d move-state`, and the starts that would make handles stale.

use std::process::Output;

use nfs4_client::{Client, ClientOptions, Open, Result};
use nfs4_tests::{Server, Setup, StatefulClient, eventually, nfs4d, run_to_exit};
use nfs4_wire::LockType;

use super::group::{Group, SERVICE};
use super::roles::assert_says;

/// A server outside any group, with the state directory of one of the machines.
fn lone_server(group: &Group, machine: usize) -> Server {
    let setup = Setup {
        export: group.path("export"),
        state_dir: group.machines[machine].state_dir.clone(),
        ..Setup::privileged()
    };
    setup.start()
}

fn move_state(group: &Group, machine: usize) -> Output {
    group.machines[machine].run(&[
        "move-state",
        "--etcd",
        &group.etcd.urls(),
        "--group",
        "homes",
    ])
}

#[tokio::test]
#[ignore = "needs root and etcd"]
async fn handles_and_locks_survive_the_move_into_a_group() -> Result<()> {
    let mut group = Group::small();
    assert_says(&move_state(&group, 0), 1, "no state to move");
    let mut server = lone_server(&group, 0);
    server.write_file("file", "");
    let mut holder = StatefulClient::with_open_file(&server, 1).await?;
    holder.lock(LockType::Write, 0, 10).await?;
    assert_says(&move_state(&group, 0), 1, "another nfs4d is using");
    server.kill();
    assert!(
        group.machines[0]
            .refusal()
            .await
            .contains("nfs4d move-state")
    );
    assert_says(&move_state(&group, 0), 0, "clients on record: 1");
    assert_says(&move_state(&group, 0), 0, "already");

    // The machine that never had the directory.
    group.machines[1].start();
    group.machines[1].until_serving().await;
    let client = Client::connect(SERVICE, holder.client.options().clone().reclaiming()).await?;
    let (mut opener, mut locker) = (client.open_owner("opener"), client.lock_owner("locker"));
    let file = opener
        .reclaim(&holder.file().handle, Open::read_write())
        .await?;
    locker.reclaim = true;
    locker
        .lock(&mut opener, &file, LockType::Write, 0, 10)
        .await?;

    let mut alone = nfs4d();
    alone.arg("serve").arg(group.path("export"));
    alone.args(["--listen", "127.0.0.1:0", "--state-dir"]);
    alone.arg(&group.machines[0].state_dir);
    assert_says(&run_to_exit(&mut alone), 1, "belongs to a failover group");
    Ok(())
}

#[tokio::test]
#[ignore = "needs root and etcd"]
async fn a_group_with_another_identity_is_refused() {
    let mut group = Group::small();
    lone_server(&group, 0).kill();
    group.machines[1].start();
    group.machines[1].until_serving().await;
    assert_says(&move_state(&group, 0), 1, "another identity");

    let elsewhere = [
        "move-state",
        "--etcd",
        &group.etcd.urls(),
        "--group",
        "other",
    ];
    assert_says(&group.machines[0].run(&elsewhere), 0, "Moved");
    assert!(
        group.machines[0]
            .refusal()
            .await
            .contains("another identity")
    );
}

#[tokio::test]
#[ignore = "needs root and etcd"]
async fn a_member_restores_the_identity_that_etcd_has_lost() -> Result<()> {
    let mut group = Group::small();
    let root = async |group: &mut Group| {
        group.machines[0].start();
        group.machines[0].until_serving().await;
        let client = Client::connect(SERVICE, ClientOptions::minor(1)).await?;
        let root = client.root().await;
        group.machines[0].stop().await;
        root
    };
    let before = root(&mut group).await?;
    group.etcd.etcdctl("del --prefix /nfs4d/");
    assert!(
        group.machines[0]
            .refusal()
            .await
            .contains("etcd knows no group homes")
    );
    assert_says(&move_state(&group, 0), 0, "clients on record: 0");
    assert_eq!(root(&mut group).await?, before);
    Ok(())
}

#[tokio::test]
#[ignore = "needs root and etcd"]
async fn a_standby_that_never_served_makes_no_new_identity_when_etcd_loses_its_keys() {
    let mut group = Group::small();
    group.start().await;
    let standby = &group.machines[1];
    let has_copy = async || Ok(standby.state_dir.join("group-identity").exists());
    eventually("the standby's copy", has_copy).await.unwrap();
    group.etcd.etcdctl("del --prefix /nfs4d/");
    standby.until_logged("etcd knows no group homes").await;
    assert!(!group.events().iter().any(|it| it.starts_with("promote b")));
    assert_eq!(group.etcd.etcdctl("get /nfs4d/homes/v1/identity"), "");
}
