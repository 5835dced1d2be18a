//! A member that is alive but cannot work must not block the others.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::etcd_server::{Etcd, LONG_TIMEOUT, SHORT_TIMEOUT, elect, group_at};
use crate::election::{Candidate, Membership, boot_time};

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_leader_whose_main_task_hangs_is_replaced_after_its_deadline() {
    let etcd = Etcd::start();
    let (hung, _) = elect(&group_at(etcd.address, SHORT_TIMEOUT), "nfs-a").await;
    let _ = timeout(Duration::ZERO, hung.report_progress()).await;

    let (_successor, unfenced) = elect(&group_at(etcd.address, LONG_TIMEOUT), "nfs-b").await;
    assert!(hung.deadlines().next().await.unwrap() < boot_time());
    assert_eq!(unfenced, ["nfs-a"]);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn the_oldest_standby_is_skipped_if_it_cannot_claim_the_leader_key() {
    let etcd = Etcd::start();
    let group = group_at(etcd.address, LONG_TIMEOUT);
    let (mut first, _) = elect(&group, "nfs-a").await;
    // Of a standby's requests, only its claim names this key.
    let filtered = group_at(etcd.relay_without(b"/sequence"), SHORT_TIMEOUT);
    let oldest = Candidate::join(&filtered, "nfs-b".into()).unwrap();
    let is_registered = async || {
        let membership = Membership::read(&group).await.unwrap();
        membership.standbys().any(|it| it == oldest.member())
    };
    let registration = async {
        while !is_registered().await {
            sleep(filtered.heartbeat()).await;
        }
    };
    timeout(LONG_TIMEOUT, registration).await.unwrap();

    first.resign().await.unwrap();
    let (_successor, unfenced) = elect(&group, "nfs-c").await;
    assert_eq!(unfenced, [""; 0]);
}
