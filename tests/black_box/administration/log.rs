//! What warnings say and when there is none, the journal's priorities, and `nfs4d log-level`.

use std::fs;

use nfs4_client::{Connection, Open, Outcome, Result, op};
use nfs4_tests::{Fixture, Mount, Server, Setup, ask, eventually, nfs4d, output_of, serve};
use nfs4_wire::rpc::Credential;
use nfs4_wire::{Attributes, CompoundArgs, Op, Stability, Status};

/// The line that holds `text`, with `$` for the export's path.
#[track_caller]
fn line_with(server: &Server, text: &str) -> String {
    server.wait_for_log(text);
    let (log, export) = (server.log(), server.setup.export.canonicalize().unwrap());
    let line = log.lines().find(|it| it.contains(text)).unwrap();
    line.replace(export.to_str().unwrap(), "$")
}

#[tokio::test]
async fn a_warning_names_the_address_the_user_and_the_file() -> Result<()> {
    let fixture = Fixture::with(Setup::with_limit("opens=1"), 1).await?;
    let (server, user) = (&fixture.server, fixture.client.as_user(1234, 1234));
    let address = user.connection().local_address();
    let owner = Attributes {
        owner: Some("who\n@elsewhere".into()),
        ..Attributes::default()
    };
    assert_eq!(
        user.setattr(&fixture.file, &owner).await.status(),
        Status::BADOWNER
    );
    let line = line_with(server, r"`who\x0a@elsewhere`");
    assert!(
        line.contains(&format!("{address} (uid 1234, $/file)")),
        "{line}"
    );

    fixture.open("a", "file", Open::read()).await?;
    assert!(
        user.create_file(&fixture.dir, b"new\xff", 0o644)
            .await
            .is_err()
    );
    let line = line_with(server, "`opens`");
    assert!(
        line.contains(&format!(r"{address} (uid 1234, $/dir/new\xff)")),
        "{line}"
    );
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_full_disk_is_logged_a_few_times() -> Result<()> {
    let home = tempfile::tempdir().unwrap();
    let _disk = Mount::new(
        &["-t", "tmpfs", "-o", "size=4k", "tmpfs"],
        home.path().into(),
    );
    let export = home.path().into();
    let server = Setup {
        export,
        ..Setup::privileged()
    }
    .start();
    let user = server.client(1).await.as_user(1234, 1234);
    let (root, how) = (user.root().await?, Open::write().create(0o644));
    let file = user.open_owner("a").open(&root, "big", how).await?;
    let write = |at| user.write(&file.handle, file.stateid, at, "x", Stability::Unstable);
    write(0).await?;
    for _ in 0..200 {
        assert_eq!(write(1 << 20).await.status(), Status::NOSPC);
    }
    let line = line_with(&server, "the disk is full");
    assert!(
        line.contains("WRITE from 127.0.0.1:") && line.contains("(uid 1234, $/big)"),
        "{line}"
    );
    assert!(server.log().matches("the disk is full").count() < 100);
    Ok(())
}

#[tokio::test]
async fn a_mount_outside_the_exports_is_logged() -> Result<()> {
    let server = serve(&["shared", "private"], "$/shared 127.0.0.1(rw,insecure)");
    let (client, path) = (server.client(1).await, |name| server.path(name));
    for routine in [path("shared/absent"), path(".Trash")] {
        let found = client.lookup_path(routine.to_str().unwrap()).await;
        assert_eq!(found.status(), Status::NOENT);
    }
    eventually("the warning", async || {
        assert!(
            client
                .lookup_path(path("private").to_str().unwrap())
                .await
                .is_err()
        );
        Ok(server.log().contains("not exported"))
    })
    .await?;
    let line = line_with(&server, "not exported");
    assert!(
        line.contains("WARN refused a mount by 127.0.0.1:"),
        "{line}"
    );
    assert!(line.contains("(uid 0, $/private)"), "{line}");
    Ok(())
}

#[tokio::test]
async fn a_missing_name_in_an_export_is_logged_only_if_the_client_gives_up() -> Result<()> {
    let server = Server::start();
    let visit = async |ops: &[&[Op]]| {
        let connection = Connection::connect(server.address()).await?;
        for ops in ops {
            let request = CompoundArgs::new(0, ops.to_vec());
            connection
                .compound(&Credential::sys(0, 0), &request)
                .await?;
        }
        connection.close().await;
        Result::<()>::Ok(())
    };
    let root = op::put_fh(&server.client(0).await.root().await?);
    let miss = |name| [root.clone(), op::lookup(name)];
    let change = [root.clone(), op::remove("absent")];
    visit(&[&[Op::PutRootFh], &miss("routine"), &change]).await?;
    visit(&[&[Op::PutRootFh], &miss("routine"), &miss("routine")]).await?;
    eventually("the warning", async || {
        visit(&[&[Op::PutRootFh], &miss("typo")]).await?;
        Ok(server.log().contains("not exported"))
    })
    .await?;
    assert!(line_with(&server, "not exported").contains("(uid 0, $/typo)"));
    assert!(!server.log().contains("routine"));
    Ok(())
}

#[tokio::test]
async fn a_probe_is_not_logged_but_a_refused_mount_is() -> Result<()> {
    let server = Setup::default().options("secure").start();
    let before = server.log();
    let probe = ["probe", &server.address().to_string(), "--timeout", "60"];
    assert_eq!(output_of(nfs4d().args(probe)).0, 0);

    let connection = Connection::connect(server.address()).await?;
    let mount = CompoundArgs::new(0, vec![Op::PutRootFh]);
    connection.compound(&Credential::sys(0, 0), &mount).await?;
    server.wait_for_log(&format!("refused {} (uid 0)", connection.local_address()));
    let new = server.log().split_off(before.len());
    assert_eq!(new.lines().count(), 1, "{new}");
    Ok(())
}

#[test]
fn lines_for_the_journal_have_a_priority_and_no_time() {
    for (stream, is_journal) in [("$(stat -L -c %d:%i /proc/$$/fd/2)", true), ("1:1", false)] {
        let script = format!(r#"JOURNAL_STREAM={stream} exec "$@""#);
        let setup = Setup {
            wrapper: ["sh", "-c", &script, "sh"].map(String::from).into(),
            ..Setup::privileged()
        };
        let mut server = setup
            .exports("$ 127.0.0.1(ro)\n$/absent 127.0.0.1(ro)")
            .start();
        assert!(server.stop().success());
        for (text, start) in [("/absent", "<4>WARN "), ("stopping on", "<6>INFO ")] {
            assert_eq!(line_with(&server, text).starts_with(start), is_journal);
        }
        fs::remove_dir(&server.setup.export).unwrap();
        server.setup.exports = None;
        let log = server.launch().unwrap_err();
        let last = log.lines().last().unwrap();
        assert_eq!(last.starts_with("<3>nfs4d: "), is_journal, "{log}");
    }
}

#[tokio::test]
async fn the_level_changes_at_run_time() -> Result<()> {
    let server = Server::start();
    let client = server.client(0).await;
    let level = |arguments: &[&str]| ask(&server, &[&["log-level"], arguments].concat());
    client.root().await?;
    assert_eq!(level(&[]).1, "info\n");
    assert_eq!(level(&["debug"]).1, "debug\n");
    client.root().await?;
    server.wait_for_log("}: operation=GETFH status=OK");

    let (code, _, errors) = level(&["loud"]);
    assert!(
        code == 2 && errors.contains("'loud'") && errors.lines().count() == 1,
        "{errors}"
    );
    assert_eq!(level(&[]).1, "debug\n");
    assert_eq!(level(&["WARN"]).1, "warn\n");
    client.root().await?;
    assert_eq!(ask(&server, &["reload"]).0, 0);
    level(&["info"]);
    server.wait_for_log("the log level is now info");
    let log = server.log();
    assert!(
        log.matches("operation=GETFH").count() == 1 && !log.contains("reloaded"),
        "{log}"
    );
    Ok(())
}
