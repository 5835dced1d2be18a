//! The keys that releases left in etcd. `tests/fixtures/README.md` says what they hold.

use std::fs;

use nfs4_client::Result;

use super::group::{Group, SERVICE};
use crate::recovery::formats::{
    assert_awaits_all, assert_locks_are_reclaimed, assert_other_files_are_served, new_fixtures,
    take_state,
};

/// Each line of `entries` has a key, and its value in hexadecimal.
async fn serving_from(entries: &str) -> Group {
    let mut group = Group::small();
    fs::write(group.path("export/file"), "").unwrap();
    for (key, digits) in entries.lines().map(|line| line.split_once(' ').unwrap()) {
        let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
        (group.etcd).put(key, &Vec::from_iter((0..digits.len()).step_by(2).map(byte)));
    }
    group.machines[0].start();
    group.machines[0].until_serving().await;
    assert!(!group.machines[0].log().contains("new handle key"));
    group
}

#[tokio::test]
#[ignore = "needs root and etcd"]
async fn version_1_is_migrated_whole_and_its_clients_reclaim() -> Result<()> {
    let group = serving_from(include_str!("../../fixtures/etcd-records-1.txt")).await;
    assert_awaits_all(&group.machines[0].status(), None);
    let format = "get --print-value-only /nfs4d/homes/v1/records/format";
    assert_eq!(group.etcd.etcdctl(format), "\0\0\0\x02\n");
    assert_locks_are_reclaimed(SERVICE).await
}

#[tokio::test]
#[ignore = "needs root and etcd"]
async fn version_2_and_its_planned_stop_open_whole() -> Result<()> {
    let group = serving_from(include_str!("../../fixtures/etcd-planned-stop-1.txt")).await;
    assert_awaits_all(&group.machines[0].status(), Some("10.0.1.1"));
    assert_other_files_are_served(SERVICE, true).await
}

#[tokio::test]
#[ignore = "needs root and etcd"]
async fn what_this_program_writes_opens() -> Result<()> {
    let mut group = Group::small();
    for name in ["export/file", "export/delegated"] {
        fs::write(group.path(name), "").unwrap();
    }
    let member = &mut group.machines[0];
    let flags = ["--lease", "600", "--force-delegations"];
    member.arguments.extend(flags.map(String::from));
    member.start();
    member.until_serving().await;
    let _clients = take_state(SERVICE).await?;
    member.stop().await;
    if let Some(saved) = new_fixtures() {
        let line = |key| {
            let value = group
                .etcd
                .etcdctl(&format!("get --print-value-only --hex {key}"));
            format!("{key} {}", value.replace("\\x", ""))
        };
        let keys = group.etcd.etcdctl("get --prefix --keys-only /nfs4d/");
        let lines: String = keys.split_whitespace().map(line).collect();
        fs::create_dir_all(&saved).unwrap();
        fs::write(saved.join("etcd-planned-stop.txt"), lines).unwrap();
    }
    member.start();
    member.until_serving().await;
    assert_awaits_all(&member.status(), Some("10.0.1.1"));
    Ok(())
}
