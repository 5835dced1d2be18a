//! Which operations get a line, and what it says.

use std::process::Command;

use nfs4_client::{ClientOptions, Open, Outcome, Result, op};
use nfs4_tests::{Fixture, Setup, StatefulClient, in_every_minor};
use nfs4_wire::flags::share_access::{BOTH, READ, WANT_READ_DELEG, WANT_WRITE_DELEG};
use nfs4_wire::*;
use serde_json::{Value, json};

use super::{AuditFile, text};

async fn audited(setup: Setup, minor: u32) -> Result<(AuditFile, Fixture)> {
    let log = AuditFile::new();
    let fixture = Fixture::with(log.flag(setup), minor).await?;
    Ok((log, fixture))
}

/// Checks the fields that are the same in all of root's lines, and leaves the others.
async fn details(log: &AuditFile, fixture: &Fixture) -> Result<Value> {
    let mut lines = log.lines(&fixture.server).await?;
    for line in &mut lines {
        let mut take = |key| line.as_object_mut().unwrap().remove(key).unwrap();
        let common = json!([take("uid"), take("address"), take("export")]);
        assert_eq!(common, json!([0, "127.0.0.1", "$"]));
        assert!(take("time").is_string());
        // To a server without root, a client's root is the server's user.
        line.as_object_mut().unwrap().remove("squashed_to");
    }
    Ok(lines.into())
}

in_every_minor!(each_change_has_one_line);

async fn each_change_has_one_line(minor: u32) -> Result<()> {
    let (log, fixture) = audited(Setup::default(), minor).await?;
    let (client, root, dir) = (&fixture.client, &fixture.root, &fixture.dir);
    let empty = Attributes {
        size: Some(0),
        ..Attributes::default()
    };
    let touched = Attributes {
        time_modify_set: Some(SetTime::ServerTime),
        ..Attributes::default()
    };
    let new = client.create_file(dir, "new", 0o644).await?;
    client.mkdir(root, "made", 0o755).await?;
    client.symlink(root, "pointer", "../there").await?;
    client.link(&new, root, "second").await?;
    client.rename(dir, "new", root, "second").await?;
    let (_, file) = fixture.open("a", "file", Open::write()).await?;
    fixture.write(&file.handle, file.stateid).await?;
    fixture.open("b", "file", Open::read()).await?;
    let truncate = CreateHow::Unchecked(empty.to_fattr());
    let truncate = Open::read_write().create_how(truncate);
    fixture.open("c", "file", truncate).await?;
    client.setattr(&new, &touched).await?;
    let changes = Attributes {
        mode: Some(0o640),
        size: Some(7),
        ..touched
    };
    client.setattr(&new, &changes).await?;
    client.rename(root, "file", root, "second").await?;
    let silly = ".nfs00000000000012ab00000001";
    client.rename(root, "second", dir, silly).await?;
    client.remove(root, "made").await?;
    client.readdir(root, &[]).await?;

    let expected = json!([
        {"operation": "create", "path": "$/dir/new", "type": "file", "status": "OK"},
        {"operation": "create", "path": "$/made", "type": "directory", "status": "OK"},
        {"operation": "create", "path": "$/pointer", "type": "symlink", "target": "../there", "status": "OK"},
        {"operation": "link", "path": "$/second", "source": "$/dir/new", "type": "file", "status": "OK"},
        {"operation": "open", "path": "$/file", "access": "write", "status": "OK"},
        {"operation": "open", "path": "$/file", "access": "both", "attributes": ["size"], "size": 0, "status": "OK"},
        {"operation": "setattr", "path": "$/dir/new", "attributes": ["size", "mode", "mtime"], "size": 7, "mode": "0640", "status": "OK"},
        {"operation": "rename", "path": "$/file", "to": "$/second", "type": "file", "replaces": true, "status": "OK"},
        {"operation": "rename", "path": "$/second", "to": format!("$/dir/{silly}"), "type": "file", "silly": true, "status": "OK"},
        {"operation": "remove", "path": "$/made", "type": "directory", "status": "OK"},
    ]);
    assert_eq!(details(&log, &fixture).await?, expected);
    Ok(())
}

#[tokio::test]
async fn the_operations_of_4_2_have_lines() -> Result<()> {
    let (log, fixture) = audited(Setup::default(), 2).await?;
    let (file, stateid, offset, length) = (&fixture.file, StateId::ANONYMOUS, 0, 4096);
    let target = fixture.client.create_file(&fixture.root, "copy", 0o644);
    let target = target.await?;
    let copy = CopyArgs {
        source_stateid: stateid,
        target_stateid: stateid,
        source_offset: 0,
        target_offset: 0,
        count: 4,
        requirements: CopyRequirements::default(),
        source_servers: Vec::new(),
    };
    let copy = [
        op::put_fh(file),
        Op::SaveFh,
        op::put_fh(&target),
        copy.into(),
    ];
    fixture.client.run(copy).await?;
    let set = SetXattrArgs {
        option: SetXattrOption::EITHER,
        name: "key".into(),
        value: "secret".into(),
    };
    fixture.on(file, set).await?;
    fixture
        .on(file, RemoveXattrArgs { name: "key".into() })
        .await?;
    fixture
        .on(
            file,
            AllocateArgs {
                stateid,
                offset,
                length,
            },
        )
        .await?;
    fixture
        .on(
            file,
            DeallocateArgs {
                stateid,
                offset,
                length,
            },
        )
        .await?;

    let expected = json!([
        {"operation": "create", "path": "$/copy", "type": "file", "status": "OK"},
        {"operation": "copy", "path": "$/copy", "source": "$/file", "status": "OK"},
        {"operation": "setxattr", "path": "$/file", "xattr": "key", "status": "OK"},
        {"operation": "removexattr", "path": "$/file", "xattr": "key", "status": "OK"},
        {"operation": "allocate", "path": "$/file", "status": "OK"},
        {"operation": "deallocate", "path": "$/file", "status": "OK"},
    ]);
    assert_eq!(details(&log, &fixture).await?, expected);
    Ok(())
}

#[tokio::test]
async fn refusals_have_lines_with_the_user_and_the_status() -> Result<()> {
    for (option, status, chmod) in [("rw", "ACCESS", "PERM"), ("ro", "ROFS", "ROFS")] {
        let (log, fixture) = audited(Setup::default().options(option), 1).await?;
        fixture.server.write_file("dir/kept", "");
        let (user, root, dir) = (
            fixture.client.as_user(7777, 7777),
            &fixture.root,
            &fixture.dir,
        );
        let open_to_all = Attributes {
            mode: Some(0o777),
            ..Attributes::default()
        };
        let _ = user.create_file(dir, "new", 0o644).await;
        let _ = user.mkdir(dir, "made", 0o755).await;
        let _ = user.open_owner("a").open(root, "file", Open::write()).await;
        let _ = user.remove(dir, "kept").await;
        let _ = user.rename(dir, "kept", root, "taken").await;
        let _ = user.link(&fixture.file, dir, "second").await;
        let _ = user.setattr(&fixture.file, &open_to_all).await;

        let expected = [
            format!("create $/dir/new {status}"),
            format!("create $/dir/made {status}"),
            format!("open $/file {status}"),
            format!("remove $/dir/kept {status}"),
            format!("rename $/dir/kept {status}"),
            format!("link $/dir/second {status}"),
            format!("setattr $/file {chmod}"),
        ];
        assert_eq!(log.summary(&fixture.server).await?, expected);
        let lines = log.lines(&fixture.server).await?;
        assert!(lines.iter().all(|it| it["uid"] == 7777));
        assert_eq!(
            [&lines[4]["to"], &lines[5]["source"]],
            ["$/taken", "$/file"]
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_line_has_the_time_and_both_ids_of_a_squashed_user() -> Result<()> {
    let setup = Setup::default().options("all_squash,anonuid=4000");
    let (log, fixture) = audited(setup, 1).await?;
    let now = || {
        let date = Command::new("date").args(["-u", "+%FT%T.%6NZ"]).output();
        String::from_utf8(date.unwrap().stdout).unwrap()
    };
    let before = now();
    let _ = (fixture
        .client
        .as_user(1234, 1234)
        .remove(&fixture.root, "absent"))
    .await;
    let after = now();
    let line = &log.lines(&fixture.server).await?[0];
    assert_eq!([&line["uid"], &line["squashed_to"]], [1234, 4000]);
    assert!(
        (before.trim()..=after.trim()).contains(&text(line, "time")),
        "{line}"
    );
    Ok(())
}

#[tokio::test]
async fn any_name_can_be_restored() -> Result<()> {
    let (log, fixture) = audited(Setup::default(), 1).await?;
    let all: Vec<u8> = (1..=255).filter(|&it| it != b'/').collect();
    let names: [&[u8]; 4] = [
        &all,
        br#"\x41"}"#,
        "日本\u{202e}語".as_bytes(),
        b"a (deleted)",
    ];
    for name in names {
        let directory = fixture.client.mkdir(&fixture.root, name, 0o755).await?;
        fixture.client.mkdir(&directory, name, 0o755).await?;
    }
    let too_long = fixture.client.remove(&fixture.root, vec![1; 500_000]).await;
    assert_eq!(too_long.status(), Status::NAMETOOLONG);

    let lines = log.lines(&fixture.server).await?;
    for (name, pair) in names.into_iter().zip(lines.chunks(2)) {
        let path = text(&pair[1], "path");
        assert!(!path.contains(|it: char| it.is_control() || it == '\u{202e}'));
        let mut printf = Command::new("bash");
        let restored = printf.args(["-c", r#"printf %b "$0""#, path]).output();
        assert_eq!(restored.unwrap().stdout, [b"$", name, name].join(&b'/'));
    }
    assert!(text(&lines[8], "path").len() < 20_000);
    Ok(())
}

#[tokio::test]
async fn io_without_an_open_of_the_user_has_a_line_now_and_then() -> Result<()> {
    let (log, fixture) = audited(Setup::default(), 1).await?;
    fixture.server.chmod("file", 0o666);
    let (_, file) = fixture.open("a", "file", Open::write()).await?;
    for _ in 0..50 {
        for (uid, stateid) in [
            (0, file.stateid),
            (1, file.stateid),
            (2, StateId::ANONYMOUS),
        ] {
            let user = fixture.client.as_user(uid, uid);
            (user.write(&file.handle, stateid, 0, "x", Stability::Unstable)).await?;
            user.read(&file.handle, stateid, 0, 1).await?;
        }
    }
    let lines = log.lines(&fixture.server).await?;
    let show = |it: &Value| {
        format!(
            "{} {} {}",
            text(it, "operation"),
            text(it, "path"),
            it["uid"]
        )
    };
    let shown: Vec<_> = lines.iter().map(show).collect();
    assert_eq!(
        shown[..3],
        ["open $/file 0", "write $/file 1", "write $/file 2"]
    );
    assert!(shown.len() < 100 && shown[3..].iter().all(|it| shown[1..3].contains(it)));
    Ok(())
}

#[tokio::test]
async fn reads_have_lines_if_asked() -> Result<()> {
    let (log, fixture) = audited(Setup::default().switch("--audit-reads"), 1).await?;
    let (client, file) = (&fixture.client, &fixture.file);
    let (_, opened) = fixture.open("a", "file", Open::read()).await?;
    client.read(file, opened.stateid, 0, 1).await?;
    client.readdir(&fixture.dir, &[]).await?;
    client.read(file, StateId::ANONYMOUS, 0, 1).await?;
    let expected = ["open $/file OK", "readdir $/dir OK", "read $/file OK"];
    assert_eq!(log.summary(&fixture.server).await?, expected);
    Ok(())
}

#[tokio::test]
async fn no_delegation_hides_an_open() -> Result<()> {
    let (changes, all) = (AuditFile::new(), AuditFile::new());
    for (setup, expected) in [
        (Setup::default(), [true, true]),
        (changes.flag(Setup::default()), [true, false]),
        (
            all.flag(Setup::default()).switch("--audit-reads"),
            [false, false],
        ),
    ] {
        let server = setup.start();
        let options = ClientOptions::minor(1).with_callbacks();
        let mut holder = StatefulClient::connect(&server, options).await?;
        let mut granted = Vec::new();
        for (name, access) in [
            ("r", READ | WANT_READ_DELEG),
            ("w", BOTH | WANT_WRITE_DELEG),
        ] {
            server.write_file(name, "");
            let how = Open::new(access);
            if expected[granted.len()] {
                holder.obtain_delegation(name, how.clone()).await?;
                granted.push(true);
                continue;
            }
            let mut is_granted = false;
            for _ in 0..10 {
                let file = holder.opener.open(&holder.root, name, how.clone()).await?;
                is_granted |= file.result.delegation.stateid().is_some();
            }
            granted.push(is_granted);
        }
        assert_eq!(granted, expected);
    }
    Ok(())
}

in_every_minor!(a_resent_request_has_no_second_line);

async fn a_resent_request_has_no_second_line(minor: u32) -> Result<()> {
    let (log, fixture) = audited(Setup::default(), minor).await?;
    let client = &fixture.client;
    let open = (client.open_owner("a")).open_args(OpenClaim::Null("file".into()), Open::write());
    for (xid, op) in (7_000_000..).zip([open.into(), op::remove("fifo"), op::remove("absent")]) {
        let mut ops = vec![Op::PutRootFh, op];
        let mut slot = None;
        if let Some(session) = client.session() {
            let taken = slot.insert(session.take_slot().await?);
            ops.insert(0, taken.sequence(true).into());
        }
        let request = CompoundArgs::new(minor, ops);
        let send = || (client.connection()).send_compound(xid, client.credential(), &request);
        let first = send().compound().await?;
        assert_eq!(send().compound().await?.status, first.status);
        slot.iter_mut().for_each(|it| it.advance());
    }
    let expected = [
        "open $/file OK",
        "remove $/fifo OK",
        "remove $/absent NOENT",
    ];
    assert_eq!(log.summary(&fixture.server).await?, expected);
    Ok(())
}

#[tokio::test]
async fn a_delayed_operation_has_a_line_when_it_is_decided() -> Result<()> {
    let (log, fixture) = audited(Setup::default(), 1).await?;
    let mut holder = StatefulClient::with_delegation(&fixture.server, 1, Open::read()).await?;
    let remove = || fixture.client.remove(&fixture.root, "file");
    assert_eq!(remove().await.status(), Status::DELAY);
    holder.close().await?;
    holder.return_delegation().await?;
    remove().await?;
    assert_eq!(log.summary(&fixture.server).await?, ["remove $/file OK"]);
    Ok(())
}

#[tokio::test]
async fn a_reclaim_has_a_line_and_grace_has_none() -> Result<()> {
    let (log, mut fixture) = audited(Setup::default(), 1).await?;
    let holder = StatefulClient::with_open_file(&fixture.server, 1).await?;
    log.lines(&fixture.server).await?;
    fixture.server.restart();
    let mut holder = holder.reconnect(&fixture.server).await?;
    assert_eq!(holder.open(Open::write()).await.status(), Status::GRACE);
    holder.reclaim_open().await?;
    let expected = ["open $/file OK", "reclaim $/file OK"];
    assert_eq!(log.summary(&fixture.server).await?, expected);
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_setattr_that_fails_halfway_says_what_it_has_set() -> Result<()> {
    let (log, fixture) = audited(Setup::privileged(), 1).await?;
    let (client, server) = (&fixture.client, &fixture.server);
    let file = client.create_file(&fixture.dir, "shared", 0o666).await?;
    std::fs::write(server.path("dir/shared"), "text").unwrap();
    let asked = Attributes {
        size: Some(0),
        mode: Some(0o600),
        ..Attributes::default()
    };
    let refused = client.as_user(4321, 4321).setattr(&file, &asked).await;
    assert_eq!(refused.status(), Status::PERM);
    assert!(std::fs::read(server.path("dir/shared")).unwrap().is_empty());
    let line = log.lines(server).await?.pop().unwrap();
    assert_eq!(line["status"], "PERM");
    assert_eq!(line["applied"], json!(["size"]));
    Ok(())
}
