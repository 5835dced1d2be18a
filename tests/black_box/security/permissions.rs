//! The caller's ids decide access, whatever stateid or session it presents, and a refusal reveals nothing.

use std::fs::{self, File, FileTimes};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use nfs4_client::op::{self, put_fh};
use nfs4_client::{ConnectOptions, Connection, Open, Outcome, Result};
use nfs4_tests::{Fixture, Setup, StatefulClient, in_every_minor, serve, walk};
use nfs4_wire::{
    Attributes, CloneArgs, CopyArgs, CopyRequirements, CreateKind, Op, SecInfoArgs, Stability,
    StateId, Status,
};

use super::{
    LONG_AGO, NOW, STRANGER, content_operations, make_file, set_owner_and_mode, stranger, times,
    unprivileged,
};

in_every_minor!(
    a_borrowed_session_or_stateid_admits_no_other_machine,
    #[ignore = "needs root"]
    a_borrowed_stateid_gives_no_right_to_its_file,
    #[ignore = "needs root"]
    a_writer_may_set_either_time_to_now,
);

async fn a_borrowed_stateid_gives_no_right_to_its_file(minor: u32) -> Result<()> {
    let fixture = Fixture::with(Setup::privileged(), minor).await?;
    let (_, open) = fixture.open("root", "file", Open::read_write()).await?;
    for (mode, may_read) in [(0o600, false), (0o604, true)] {
        fixture.server.chmod("file", mode);
        for (op, changes) in [open.stateid, StateId::ANONYMOUS]
            .into_iter()
            .flat_map(|it| content_operations(it, minor))
        {
            let request = [put_fh(&fixture.file), op];
            let expected = if may_read && !changes {
                Status::OK
            } else {
                Status::ACCESS
            };
            assert_eq!(
                stranger(&fixture.client).run(&request).await.status(),
                expected,
                "{request:?}"
            );
            // The request is sound, and leaves descriptors in the cache for the next one.
            fixture.client.run(&request).await?;
        }
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_copy_or_clone_needs_rights_at_both_ends() -> Result<()> {
    let fixture = Fixture::with(Setup::privileged(), 2).await?;
    fixture.server.write_file("target", "");
    let target = fixture.client.lookup(&fixture.root, "target").await?;
    let (source_stateid, target_stateid) = (StateId::ANONYMOUS, StateId::ANONYMOUS);
    let (source_offset, target_offset, count) = (0, 0, 0);
    let clone = CloneArgs {
        source_stateid,
        target_stateid,
        source_offset,
        target_offset,
        count,
    };
    let copy = CopyArgs {
        source_stateid,
        target_stateid,
        source_offset,
        target_offset,
        count,
        requirements: CopyRequirements::default(),
        source_servers: Vec::new(),
    };
    let [clone, copy] = [clone.into(), copy.into()]
        .map(|op| [put_fh(&fixture.file), Op::SaveFh, put_fh(&target), op]);
    fixture.client.run(&copy).await?;
    let stranger = stranger(&fixture.client);
    for (source_mode, target_mode) in [(0o602, 0o606), (0o606, 0o604)] {
        fixture.server.chmod("file", source_mode);
        fixture.server.chmod("target", target_mode);
        for request in [&clone, &copy] {
            assert_eq!(stranger.run(request).await.status(), Status::ACCESS);
        }
    }
    fixture.server.chmod("target", 0o602);
    stranger.run(&copy).await.map(drop)
}

async fn a_borrowed_session_or_stateid_admits_no_other_machine(minor: u32) -> Result<()> {
    let table =
        "$/mine 127.0.0.1(rw,insecure,no_root_squash) 127.0.0.2(ro,insecure)\n$/theirs *(insecure)";
    let server = serve(&["mine", "theirs"], table);
    let client = server.client(minor).await;
    let mine = walk(&server, &client, "mine").await?;
    let file = client
        .open_owner("a")
        .open(&mine, "file", Open::read_write().create(0o666))
        .await?;
    for (host, expected) in [(1, Status::OK), (2, Status::ROFS), (3, Status::ACCESS)] {
        let options = ConnectOptions {
            source: Some([127, 0, 0, host].into()),
            ..ConnectOptions::default()
        };
        let borrower = client.over(Connection::connect_with(server.address(), options).await?);
        let written = borrower
            .write(
                &file.handle,
                file.stateid,
                0,
                vec![host],
                Stability::Unstable,
            )
            .await;
        assert_eq!(written.status(), expected);
    }
    assert_eq!(fs::read(server.path("mine/file")).unwrap(), [1]);
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_refusal_is_the_same_whether_or_not_a_hidden_name_exists() -> Result<()> {
    for mut server in [Setup::privileged().start(), unprivileged("root_squash").0] {
        server.make_directories("closed/directory/full");
        make_file(&server, "closed/file", 0o666);
        make_file(&server, "open", 0o666);
        server.make_directories("exported");
        server.chmod("closed", 0o766);
        let admin = server.client(1).await;
        let admin = admin.as_user(server.setup.user.unwrap_or(0), 0);
        let (root, closed) = (admin.root().await?, admin.lookup_path("closed").await?);
        let open = admin.lookup_path("open").await?;
        // An open makes the next start begin with a grace period.
        admin
            .open_owner("a")
            .open(&closed, "file", Open::read())
            .await?;
        for _ in 0..2 {
            let user = server.client(1).await.as_user(STRANGER, STRANGER);
            let between = |saved, current, op| vec![put_fh(saved), Op::SaveFh, put_fh(current), op];
            for name in ["file", "directory", "absent"] {
                for ops in [
                    vec![put_fh(&closed), op::lookup(name)],
                    vec![put_fh(&closed), SecInfoArgs { name: name.into() }.into()],
                    vec![put_fh(&closed), op::remove(name)],
                    vec![
                        put_fh(&closed),
                        op::create(name, CreateKind::Fifo, op::mode(0)),
                    ],
                    between(&open, &closed, op::link(name)),
                    between(&closed, &closed, op::rename(name, name)),
                    between(&closed, &root, op::rename(name, "new")),
                    between(&root, &closed, op::rename("open", name)),
                ] {
                    assert_eq!(user.run(&ops).await.status(), Status::ACCESS, "{ops:?}");
                }
            }
            server.restart();
        }
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_removal_that_a_sticky_directory_forbids_recalls_nothing() -> Result<()> {
    let server = Setup::privileged().start();
    make_file(&server, "file", 0o644);
    server.chmod("", 0o1777);
    let holder = StatefulClient::with_delegation(&server, 1, Open::read()).await?;
    let user = server.client(1).await.as_user(STRANGER, STRANGER);
    assert_eq!(
        user.remove(&holder.root, "file").await.status(),
        Status::ACCESS
    );
    assert!(holder.client.callbacks().try_next().is_none());
    Ok(())
}

fn set_times_long_ago(path: &Path) {
    let then = SystemTime::UNIX_EPOCH + Duration::from_secs(1);
    let times = FileTimes::new().set_accessed(then).set_modified(then);
    File::open(path).unwrap().set_times(times).unwrap();
}

async fn a_writer_may_set_either_time_to_now(minor: u32) -> Result<()> {
    for server in [Setup::privileged().start(), unprivileged("root_squash").0] {
        server.write_file("file", "");
        set_owner_and_mode(&server, "file", (1234, 77), 0o664);
        let client = server.client(minor).await;
        let (writer, reader) = (client.as_user(5, 77), client.as_user(5, 5));
        let file = writer.lookup_path("file").await?;
        for (atime, mtime) in [(None, NOW), (NOW, None), (NOW, NOW)] {
            for size in [None, Some(0)] {
                set_times_long_ago(&server.path("file"));
                let new = Attributes {
                    size,
                    ..times(atime, mtime)
                };
                assert_eq!(reader.setattr(&file, &new).await.status(), Status::ACCESS);
                writer.setattr(&file, &new).await?;
                let after = fs::metadata(server.path("file")).unwrap();
                let expected = (atime.is_some(), mtime.is_some() || size.is_some());
                assert_eq!((after.atime() > 1, after.mtime() > 1), expected, "{new:?}");
            }
        }
        assert_eq!(
            writer.setattr(&file, &times(NOW, LONG_AGO)).await.status(),
            Status::PERM
        );
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_writer_may_set_mtime_to_now_where_the_server_is_no_owner_either() -> Result<()> {
    let (server, _) = unprivileged("root_squash");
    server.write_file("file", "");
    set_owner_and_mode(&server, "file", (2000, 2000), 0o666);
    set_times_long_ago(&server.path("file"));
    let writer = server.client(2).await.as_user(5, 5);
    writer
        .setattr(&writer.lookup_path("file").await?, &times(None, NOW))
        .await?;
    assert!(fs::metadata(server.path("file")).unwrap().mtime() > 1);
    Ok(())
}
