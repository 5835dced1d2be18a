//! A handover is a planned stop, whose record passes through etcd.

use std::fs;

use nfs4_client::{Client, ClientOptions, Open, Outcome, Result};
use nfs4_tests::StatefulClient;
use nfs4_wire::LockType::Write;
use nfs4_wire::Status;
use nix::sys::signal::Signal::SIGKILL;

use super::group::{Group, SERVICE, until_service_listens};
use super::network::signal;
use super::roles::assert_says;

async fn newcomer(minor: u32) -> Result<StatefulClient> {
    StatefulClient::new(Client::connect(SERVICE, ClientOptions::minor(minor)).await?).await
}

#[tokio::test]
#[ignore = "needs root and etcd"]
async fn only_the_leader_listens_and_it_does_on_every_address() -> Result<()> {
    let mut group = Group::small();
    for machine in &mut group.machines {
        machine.arguments.push("--listen=0.0.0.0:2050".into());
    }
    group.start().await;
    let [a, b] = &group.machines;
    for (leader, standby) in [(a, b), (b, a)] {
        for port in [2049, 2050] {
            let connect = |address| Client::connect(address, ClientOptions::minor(1));
            connect(leader.address(port)).await?.destroy().await?;
            assert!(connect(standby.address(port)).await.is_err());
        }
        assert_says(
            &leader.run(&["handover", "--port", "2049"]),
            0,
            "Handed over",
        );
        leader.until_standing_by().await;
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs root and etcd"]
async fn only_the_recorded_lock_is_held_up_and_the_record_is_used_once() -> Result<()> {
    let mut group = Group::small();
    for name in ["export/file", "export/unrelated"] {
        fs::write(group.path(name), "").unwrap();
    }
    group.start().await;
    let [a, b] = &group.machines;
    let mut holder = newcomer(1).await?;
    holder.open(Open::read_write()).await?;
    holder.lock(Write, 0, 10).await?;
    assert_says(&a.run(&["handover"]), 0, "Handed over to b");
    b.until_logged("the last stop was planned").await;
    assert_eq!(b.status()["awaited"][0]["absent"], true);

    until_service_listens().await;
    let mut other = newcomer(0).await?;
    let unrelated = (other
        .opener
        .open(&other.root, "unrelated", Open::read_write()))
    .await?;
    let mut locker = other.client.lock_owner("of the unrelated file");
    (locker.lock(&mut other.opener, &unrelated, Write, 0, 10)).await?;
    other.open(Open::read_write()).await?;
    assert_eq!(other.lock(Write, 9, 1).await.status(), Status::GRACE);

    let mut holder = holder.reconnect_to(SERVICE).await?;
    holder.reclaim_open().await?;
    holder.reclaim_lock(0, 10).await?;
    holder.client.reclaim_complete().await?;
    assert_eq!(other.lock(Write, 9, 1).await.status(), Status::DENIED);
    let keys = group.etcd.etcdctl("get --prefix --keys-only /nfs4d/");
    assert!(
        !keys.contains("planned-stop") && !keys.contains("stop-token"),
        "{keys}"
    );

    a.until_standing_by().await;
    signal(b.server_pid(), SIGKILL);
    a.until_logged("there is no record of a planned stop").await;
    a.until_serving().await;
    until_service_listens().await;
    let third = newcomer(1).await?;
    let tested = third.locker.test(&unrelated.handle, Write, 0, 1).await;
    assert_eq!(tested.status(), Status::GRACE);
    Ok(())
}
