//! Members that are alive but useless must make way.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::test_etcd::{BRIEF, Etcd, PATIENCE, elect, group_at};
use super::{Candidate, Roll, boot_time};

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_member_whose_main_task_hangs_loses_its_seat_after_its_deadline() {
    let etcd = Etcd::start();
    let (hung, _) = elect(&group_at(etcd.address, BRIEF), "nfs-a").await;
    let _ = timeout(Duration::ZERO, hung.attend()).await;

    let (_successor, unfenced) = elect(&group_at(etcd.address, PATIENCE), "nfs-b").await;
    assert!(hung.deadlines().next().await.unwrap() < boot_time());
    assert_eq!(unfenced, ["nfs-a"]);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn the_oldest_standby_makes_way_if_it_cannot_claim_the_seat() {
    let etcd = Etcd::start();
    let group = group_at(etcd.address, PATIENCE);
    let (mut first, _) = elect(&group, "nfs-a").await;
    // Of a standby's requests only its claim names this key.
    let hampered = group_at(etcd.relay_without(b"/sequence"), BRIEF);
    let oldest = Candidate::stand(&hampered, "nfs-b".into()).unwrap();
    let is_enrolled = async || {
        let roll = Roll::read(&group).await.unwrap();
        roll.members.contains(oldest.member())
    };
    let enrolment = async {
        while !is_enrolled().await {
            sleep(hampered.heartbeat()).await;
        }
    };
    timeout(PATIENCE, enrolment).await.unwrap();

    first.resign().await.unwrap();
    let (_successor, unfenced) = elect(&group, "nfs-c").await;
    assert_eq!(unfenced, [""; 0]);
}
