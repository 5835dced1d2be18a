//! A member that is alive but cannot work must not block the others, and a leader needs no lease.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use etcd_client::{DeleteOptions, Txn, TxnOp};
use tokio::time::{sleep, timeout};

use super::etcd_server::{Etcd, LONG_TIMEOUT, SHORT_TIMEOUT, elect, group_at, holds};
use crate::election::{Candidate, Membership, boot_time};
use crate::etcd::keys;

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

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_leader_s_deadline_moves_while_it_has_yet_to_register_again() {
    let (etcd, may_register) = (Etcd::start(), Arc::new(AtomicBool::new(true)));
    let relay = etcd.relay({
        let may_register = Arc::clone(&may_register);
        move |packet| may_register.load(SeqCst) || !holds(packet, b"election/member/")
    });
    let (leader, _) = elect(&group_at(relay, SHORT_TIMEOUT), "nfs-a").await;

    may_register.store(false, SeqCst);
    let group = group_at(etcd.address, LONG_TIMEOUT);
    let all = Some(DeleteOptions::new().with_prefix());
    let delete = Txn::new().and_then([TxnOp::delete(group.key(keys::MEMBERS), all)]);
    group.transact(delete).await.unwrap();
    // No read that showed the leader registered can lead to a later deadline.
    let (latest, mut deadlines) = (boot_time() + SHORT_TIMEOUT, leader.deadlines());
    let moved = async { while deadlines.next().await.unwrap() <= latest {} };
    timeout(LONG_TIMEOUT, moved).await.unwrap();
}
