//! Each member has its own log level and its own audit log.

use std::fs;

use nfs4_client::{Client, ClientOptions, Result};

use super::group::{Group, SERVICE, until_service_listens};
use super::roles::assert_says;

async fn make(name: &str) -> Result<()> {
    until_service_listens().await;
    let client = Client::connect(SERVICE, ClientOptions::minor(0)).await?;
    client
        .mkdir(&client.root().await?, name, 0o755)
        .await
        .map(drop)
}

#[tokio::test]
#[ignore = "needs root and etcd"]
async fn a_level_and_an_audit_log_apply_once_the_member_serves() -> Result<()> {
    let mut group = Group::small();
    let files = ["a.audit", "b.audit"].map(|name| group.path(name));
    for (machine, file) in group.machines.iter_mut().zip(&files) {
        (machine.arguments).push(format!("--audit-log={}", file.display()));
    }
    group.start().await;
    let [a, b] = &mut group.machines;
    assert_says(&b.run(&["log-level", "debug"]), 0, "debug");
    assert_says(&a.run(&["log-level"]), 0, "info");
    make("first").await?;
    assert!(!a.log().contains("operation=CREATE"));
    assert_says(&a.run(&["log-level", "debug"]), 0, "debug");
    make("second").await?;
    a.until_logged("operation=CREATE").await;

    assert_says(&a.run(&["handover"]), 0, "Handed over to b");
    make("third").await?;
    b.until_logged("operation=CREATE").await;
    a.stop().await;
    b.stop().await;
    let [at_a, at_b] = files.map(|it| fs::read_to_string(it).unwrap());
    assert!(
        at_a.contains("/first") && at_a.contains("/second"),
        "{at_a}"
    );
    assert!(
        at_b.contains("/third") && at_b.lines().count() == 1,
        "{at_b}"
    );
    Ok(())
}
