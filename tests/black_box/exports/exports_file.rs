//! `nfs4d check`, and exports files at the start and at a reload.

use std::fs;
use std::os::unix::fs::MetadataExt;

use nfs4_client::{Open, Outcome, Result};
use nfs4_tests::{Setup, StatefulClient, names, nfs4d, output_of, run_to_exit, serve, walk};
use nfs4_wire::{LockType, Status, attr};

/// Gives the exit code, the output and the errors.
fn run_on(text: &str, arguments: &[&str]) -> (i32, String, String) {
    let home = tempfile::tempdir().unwrap();
    fs::write(home.path().join("exports"), text).unwrap();
    output_of(
        nfs4d()
            .current_dir(home.path())
            .args(arguments)
            .args(["--exports", "exports"]),
    )
}

const SERVE: [&str; 5] = ["serve", "--listen", "127.0.0.1:0", "--state-dir", "state"];

#[test]
fn check_prints_a_line_for_each_path_and_client() {
    let (code, table, warnings) = run_on(
        "/ -rw,async 10.0.0.0/255.0.0.0 @lab(ro,fsid=0)\n/no/such/path",
        &["check"],
    );
    assert_eq!(code, 1);
    assert_eq!(
        table,
        "/ 10.0.0.0/8(rw,async,secure,root_squash,anonuid=65534,anongid=65534,sec=sys)\n\
         / @lab(ro,async,secure,root_squash,anonuid=65534,anongid=65534,sec=sys,fsid=0)\n\
         /no/such/path *(ro,sync,secure,root_squash,anonuid=65534,anongid=65534,sec=sys)\n"
    );
    assert!(
        warnings.contains("exports:2: cannot export /no/such/path"),
        "{warnings}"
    );
}

#[test]
fn a_bad_file_gets_one_line_that_says_where() {
    for arguments in [&["check"][..], &SERVE] {
        let (code, output, errors) = run_on("\n/d a (rw)", arguments);
        assert_eq!((code, output.as_str(), errors.lines().count()), (1, "", 1));
        assert!(errors.contains("exports:2: "), "{errors}");
    }
}

#[test]
fn a_referral_at_the_root_is_refused() {
    for table in [
        "/tmp *(fsid=0,refer=/e@b)",
        "/ *(refer=/e@b)",
        "/proc/.. *(refer=/e@b)",
    ] {
        for arguments in [&["check"][..], &SERVE] {
            let (code, _, errors) = run_on(table, arguments);
            assert_eq!(code, 1, "{table}");
            assert!(
                errors.contains("exports:1: ") && errors.contains("`server:/`"),
                "{errors}"
            );
        }
    }
    let home = tempfile::tempdir().unwrap();
    let output =
        run_to_exit(
            nfs4d()
                .current_dir(&home)
                .args(SERVE)
                .args([".", "-o", "refer=/e@b"]),
        );
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("`server:/`"));
}

#[tokio::test]
async fn a_reload_cannot_make_the_root_a_referral() -> Result<()> {
    let mut server = Setup::default().exports("$ *(insecure,fsid=0)").start();
    server.reload("$ *(insecure,fsid=0,refer=/e@b)");
    server.wait_for_log("`server:/`");
    server.client(1).await.root().await.map(drop)
}

#[tokio::test]
async fn the_first_of_two_roots_wins() -> Result<()> {
    let table = "$/b *(insecure,fsid=0)\n$/a 127.0.0.1(insecure,fsid=0)";
    let server = serve(&["a/second", "b/first"], table);
    server.wait_for_log("both have `fsid=0`");
    let client = server.client(1).await;
    assert_eq!(names(&client, &client.root().await?).await?, ["first"]);
    Ok(())
}

#[test]
fn the_start_fails_if_no_export_can_be_served() {
    let (code, _, errors) = run_on("/no/such/path *", &SERVE);
    assert_eq!(code, 1);
    assert!(errors.contains("cannot export /no/such/path"), "{errors}");
}

#[tokio::test]
async fn an_export_that_cannot_be_served_is_named_and_the_others_are() -> Result<()> {
    let table =
        "$/a *(insecure)\n$/missing *(insecure)\n$/b *(insecure)\n$/unmounted *(insecure,mp)";
    let mut server = serve(&["a", "b", "unmounted"], table);
    server.restart();
    let client = server.client(1).await;
    assert_eq!(
        names(&client, &walk(&server, &client, "").await?).await?,
        ["a", "b"]
    );
    assert_eq!(server.log().matches("/missing: No such file").count(), 2);
    server.wait_for_log("/unmounted is not a mount point");
    Ok(())
}

#[tokio::test]
async fn a_reload_keeps_connections_and_locks_and_changes_the_rules() -> Result<()> {
    let table = "$ 127.0.0.1(rw,insecure,no_root_squash,fsid=0)";
    let mut server = Setup::default().exports(table).start();
    server.write_file("file", "");
    let mut holder = StatefulClient::with_open_file(&server, 1).await?;
    holder.lock(LockType::Write, 0, 10).await?;

    server.reload(&format!("{table} 127.0.0.2(ro,insecure,fsid=0)"));
    let mut newcomer = StatefulClient::new(server.client_at(2).await).await?;
    assert_eq!(
        newcomer.open(Open::read_write()).await.status(),
        Status::ROFS
    );
    newcomer.open(Open::read()).await?;
    assert!(newcomer.test(0, 10).await?.is_some());

    server.reload("$ 127.0.0.2 (rw)");
    server.wait_for_log("exports:1: ");
    newcomer
        .client
        .getattr(&newcomer.root, &[attr::TYPE])
        .await?;

    server.reload(table);
    assert_eq!(
        newcomer
            .client
            .getattr(&newcomer.root, &[attr::TYPE])
            .await
            .status(),
        Status::ACCESS
    );
    holder.unlock(0, 10).await?;
    holder.close().await?;
    server.reload("");
    assert_eq!(
        holder
            .client
            .getattr(&holder.root, &[attr::TYPE])
            .await
            .status(),
        Status::STALE
    );
    server.reload(table);
    holder.open(Open::read_write()).await
}

#[tokio::test]
async fn a_reload_that_changes_nothing_leaves_the_table_and_its_file_alone() -> Result<()> {
    let rule = "127.0.0.1(rw,insecure,no_root_squash)";
    let text = format!("$ {rule}\n$/missing {rule}");
    let mut server = Setup::default().exports(&text).start();
    let client = server.client(1).await;
    let root = client.root().await?;
    let change = async || client.getattr(&root, &[attr::CHANGE]).await;
    let roots = server.setup.state_dir.join("roots");
    let before = (change().await?, roots.metadata().unwrap().ino());

    server.reload(&text);
    assert_eq!((change().await?, roots.metadata().unwrap().ino()), before);
    server.reload(&text.replace("rw", "ro"));
    assert_ne!(change().await?, before.0);
    Ok(())
}
