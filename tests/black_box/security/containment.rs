//! No way round, by another mount, export, name or client's state, reaches more than the way in.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use nfs4_client::op::{self, put_fh};
use nfs4_client::{Client, ConnectOptions, Connection, Open, Outcome, Result};
use nfs4_tests::{Mount, Scene, Server, Setup, in_every_minor, in_time, sized};
use nfs4_wire::rpc::{AuthSys, Credential};
use nfs4_wire::*;
use rustix::fs::{CWD, RenameFlags, renameat_with};

use crate::exports::namespace::{serve, walk};

in_every_minor!(
    a_borrowed_session_or_stateid_admits_no_other_machine,
    #[ignore = "needs root"]
    a_borrowed_stateid_gives_no_right_to_its_file,
);

fn stranger(client: &Client) -> Client {
    let (uid, gid, groups) = (1234, 1234, vec![5, 6]);
    client.with_credential(Credential::Sys(AuthSys {
        uid,
        gid,
        groups,
        ..AuthSys::default()
    }))
}

/// Every operation on a file's contents or extended attributes, with whether it changes them.
/// COPY and CLONE come separately.
fn uses(stateid: StateId, minor: u32) -> Vec<(Op, bool)> {
    let (offset, length, name) = (0, 1, || "key".into());
    let size = Attributes {
        size: Some(5),
        ..Attributes::default()
    };
    let mut uses = vec![
        (op::read(stateid, offset, 1), false),
        (op::write(stateid, offset, "x", Stability::Unstable), true),
        (op::setattr(stateid, &size), true),
    ];
    if minor == 2 {
        let (option, hints) = (SetXattrOption::EITHER, Bitmap::of(&[IoHint::DONTNEED.0]));
        uses.extend([
            (
                ReadPlusArgs {
                    stateid,
                    offset,
                    count: 1,
                }
                .into(),
                false,
            ),
            (
                SeekArgs {
                    stateid,
                    offset,
                    what: ContentType::HOLE,
                }
                .into(),
                false,
            ),
            (
                IoAdviseArgs {
                    stateid,
                    offset,
                    count: 1,
                    hints,
                }
                .into(),
                false,
            ),
            (
                AllocateArgs {
                    stateid,
                    offset,
                    length,
                }
                .into(),
                true,
            ),
            (
                DeallocateArgs {
                    stateid,
                    offset,
                    length,
                }
                .into(),
                true,
            ),
            (
                SetXattrArgs {
                    option,
                    name: name(),
                    value: "value".into(),
                }
                .into(),
                true,
            ),
            (GetXattrArgs { name: name() }.into(), false),
            (
                ListXattrsArgs {
                    cookie: 0,
                    max_count: 1024,
                }
                .into(),
                false,
            ),
            (RemoveXattrArgs { name: name() }.into(), true),
        ]);
    }
    uses
}

/// The ids and capabilities of each thread.
fn credentials(server: &Server) -> Vec<Vec<String>> {
    let tasks = fs::read_dir(format!("/proc/{}/task", server.pid())).unwrap();
    let statuses =
        tasks.filter_map(|task| fs::read_to_string(task.ok()?.path().join("status")).ok());
    let is_wanted = |line: &&str| {
        ["Uid", "Gid", "Groups", "CapEff"]
            .iter()
            .any(|it| line.starts_with(it))
    };
    statuses
        .map(|status| status.lines().filter(is_wanted).map(String::from).collect())
        .collect()
}

async fn a_borrowed_stateid_gives_no_right_to_its_file(minor: u32) -> Result<()> {
    let scene = Scene::with(Setup::privileged(), minor).await?;
    let (_, open) = scene.open("root", "file", Open::read_write()).await?;
    for (mode, may_read) in [(0o600, false), (0o604, true)] {
        scene.server.chmod("file", mode);
        for (op, changes) in [open.stateid, StateId::ANONYMOUS]
            .into_iter()
            .flat_map(|it| uses(it, minor))
        {
            let request = [put_fh(&scene.file), op];
            let expected = if may_read && !changes {
                Status::OK
            } else {
                Status::ACCESS
            };
            assert_eq!(
                stranger(&scene.client).run(&request).await.status(),
                expected,
                "{request:?}"
            );
            // The request is sound, and leaves descriptors in the cache for the next one.
            scene.client.run(&request).await?;
        }
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_copy_or_clone_needs_rights_at_both_ends() -> Result<()> {
    let scene = Scene::with(Setup::privileged(), 2).await?;
    scene.server.write_file("target", "");
    let target = scene.client.lookup(&scene.root, "target").await?;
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
        .map(|op| [put_fh(&scene.file), Op::SaveFh, put_fh(&target), op]);
    scene.client.run(&copy).await?;
    let stranger = stranger(&scene.client);
    for (source_mode, target_mode) in [(0o602, 0o606), (0o606, 0o604)] {
        scene.server.chmod("file", source_mode);
        scene.server.chmod("target", target_mode);
        for request in [&clone, &copy] {
            assert_eq!(stranger.run(request).await.status(), Status::ACCESS);
        }
    }
    scene.server.chmod("target", 0o602);
    stranger.run(&copy).await.map(drop)
}

#[tokio::test]
#[ignore = "needs root"]
async fn no_thread_keeps_a_callers_credentials_after_a_success_or_a_failure() -> Result<()> {
    let scene = Scene::with(Setup::privileged(), 2).await?;
    let own = credentials(&scene.server).swap_remove(0);
    let stranger = stranger(&scene.client);
    let give_away = Attributes {
        owner: Some("7".into()),
        ..Attributes::default()
    };
    let mut ops: Vec<_> = uses(StateId::ANONYMOUS, 2)
        .into_iter()
        .map(|(op, _)| op)
        .collect();
    ops.extend([
        op::create("new", CreateKind::Directory, op::mode(0o755)),
        op::create("new", CreateKind::Fifo, op::mode(0o644)),
        op::lookup("new"),
        op::rename("new", "other"),
        op::remove("other"),
        op::remove("absent"),
        op::setattr(StateId::ANONYMOUS, &give_away),
        AccessArgs { access: 0x3f }.into(),
        Op::LookupP,
    ]);
    let mut statuses = Vec::new();
    for mode in [0o700, 0o777] {
        for (name, file) in [("file", &scene.file), ("dir", &scene.dir)] {
            scene.server.chmod(name, mode);
            for op in &ops {
                statuses.push(
                    stranger
                        .run([put_fh(file), Op::SaveFh, op.clone()])
                        .await
                        .status(),
                );
                for thread in credentials(&scene.server) {
                    assert_eq!(thread, own, "after {op:?}");
                }
            }
        }
    }
    for seen in [
        Status::OK,
        Status::ACCESS,
        Status::PERM,
        Status::EXIST,
        Status::NOENT,
    ] {
        assert!(statuses.contains(&seen), "{seen}");
    }
    Ok(())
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
async fn a_name_that_keeps_turning_into_a_symlink_leads_nowhere_else() -> Result<()> {
    let table = "$/inside *(rw,insecure,no_root_squash)";
    let server = serve(&["inside/dir", "outside"], table);
    server.write_file("inside/file", "");
    server.write_file("outside/secret", "secret");
    server.chmod("outside/secret", 0o644);
    symlink("../outside", server.path("inside/dir.link")).unwrap();
    symlink("../outside/secret", server.path("inside/file.link")).unwrap();
    let client = server.client(1).await;
    let inside = walk(&server, &client, "inside").await?;

    let (home, over) = (server.path("inside"), Arc::new(AtomicBool::new(false)));
    let is_over = Arc::clone(&over);
    let swapper = std::thread::spawn(move || {
        while !is_over.load(Relaxed) {
            for name in ["dir", "file"] {
                let (real, link) = (home.join(name), home.join(name).with_extension("link"));
                renameat_with(CWD, real, CWD, link, RenameFlags::EXCHANGE).unwrap();
            }
        }
    });
    let emptied = Attributes {
        size: Some(0),
        ..Attributes::default()
    };
    let private = Attributes {
        mode: Some(0o600),
        ..Attributes::default()
    };
    let truncate = Open::write().create_how(CreateHow::Unchecked(emptied.to_fattr()));
    let open = client
        .open_owner("a")
        .open_args(OpenClaim::Null("file".into()), truncate);
    let requests = [
        [
            op::lookup("dir"),
            op::create("new", CreateKind::Directory, op::mode(0o755)),
        ],
        [op::lookup("dir"), op::remove("secret")],
        [
            op::lookup("file"),
            op::setattr(StateId::ANONYMOUS, &private),
        ],
        [
            op::lookup("file"),
            op::write(StateId::ANONYMOUS, 0, "x", Stability::Unstable),
        ],
        [open.into(), Op::GetFh],
    ];
    let race = async {
        // How often the OPEN has met the file, and the symlink.
        let mut met = [0, 0];
        while met.iter().any(|&times| times < sized(15, 300)) {
            let mut status = Status::OK;
            for request in requests.clone() {
                status = client
                    .run([&[put_fh(&inside)], &request[..]].concat())
                    .await
                    .status();
            }
            met[usize::from(status == Status::SYMLINK)] += 1;
        }
    };
    in_time("both sides of the race", race).await;
    over.store(true, Relaxed);
    swapper.join().unwrap();

    let secret = server.path("outside/secret");
    assert_eq!(server.path("outside").read_dir().unwrap().count(), 1);
    assert_eq!(secret.metadata().unwrap().mode() & 0o777, 0o644);
    assert_eq!(fs::read_to_string(secret).unwrap(), "secret");
    Ok(())
}

#[tokio::test]
async fn a_clients_symlink_does_not_choose_what_is_exported() -> Result<()> {
    let table =
        "$/a *(rw,insecure)\n$/a/absent/ *(insecure)\n$/indirect *(insecure)\n$/alias *(insecure)";
    let mut server = serve(&["a", "secret", "public"], table);
    symlink("a/absent", server.path("indirect")).unwrap();
    symlink("public", server.path("alias")).unwrap();
    let client = server.client(1).await;
    client
        .symlink(&walk(&server, &client, "a").await?, "absent", "../secret")
        .await?;
    server.reload(table);
    assert_eq!(
        walk(&server, &client, "secret").await.status(),
        Status::NOENT
    );
    server.wait_for_log("export its target by name");
    walk(&server, &client, "public").await.map(drop)
}

#[tokio::test]
async fn a_file_that_has_left_one_export_is_not_stale_in_another() -> Result<()> {
    let user = nix::unistd::geteuid().is_root().then_some(4321);
    let mut server = Setup {
        user,
        ..Setup::default()
    }
    .exports("")
    .start();
    server.make_directories("inner");
    server.write_file("inner/file", "");
    server.reload("$ *(insecure,fsid=0)\n$/inner 127.0.0.2(insecure)");
    let through_outer = server.client_at(1).await.lookup_path("inner/file").await?;
    let through_inner = server.client_at(2).await.lookup_path("inner/file").await?;
    fs::rename(server.path("inner/file"), server.path("file")).unwrap();
    server.restart();
    let client = server.client_at(2).await;
    assert_eq!(
        client.getattr(&through_inner, &[attr::TYPE]).await.status(),
        Status::STALE
    );
    client
        .getattr(&through_outer, &[attr::TYPE])
        .await
        .map(drop)
}

/// The directory `real`, which holds `file`, and a read-only mount of it at `view`.
fn with_read_only_view() -> (Mount, Server) {
    let server = Setup::privileged().exports("").start();
    server.make_directories("real");
    server.write_file("real/file", "");
    let real = server.path("real");
    let view = Mount::new(
        &["-o", "bind,ro", real.to_str().unwrap()],
        server.path("view"),
    );
    (view, server)
}

#[tokio::test]
#[ignore = "needs root"]
async fn an_owner_cannot_write_through_a_read_only_mount_what_another_has_open() -> Result<()> {
    for paths in [["real/file", "view/file"], ["view/file", "real/file"]] {
        let (view, mut server) = with_read_only_view();
        server.reload("$/view *(rw,insecure,no_root_squash)\n$/real *(rw,insecure,no_root_squash)");
        let client = server.client(2).await;
        // The first brings the file into the cache.
        for path in paths {
            walk(&server, &client, path).await?;
        }
        for (op, _) in uses(StateId::ANONYMOUS, 2)
            .into_iter()
            .filter(|&(_, changes)| changes)
        {
            for (path, expected) in [("real/file", Status::OK), ("view/file", Status::ROFS)] {
                let file = walk(&server, &client, path).await?;
                assert_eq!(
                    client.run([put_fh(&file), op.clone()]).await.status(),
                    expected,
                    "{op:?}"
                );
            }
        }
        drop(view);
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn an_export_that_a_reload_moves_to_a_read_only_mount_is_read_only() -> Result<()> {
    let (view, mut server) = with_read_only_view();
    server.reload("$/real *(rw,insecure,fsid=0)");
    let client = server.client(1).await;
    let root = client.root().await?;
    client.mkdir(&root, "made", 0o755).await?;
    server.reload("$/view *(rw,insecure,fsid=0)");
    assert_eq!(
        client.mkdir(&root, "no", 0o755).await.status(),
        Status::ROFS
    );
    drop(view);
    Ok(())
}
