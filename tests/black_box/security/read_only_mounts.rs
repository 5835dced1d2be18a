//! A read-only mount stays read-only, also when its files are cached through a writable one.

use std::process::Command;

use nfs4_client::op::put_fh;
use nfs4_client::{Outcome, Result};
use nfs4_tests::{Mount, Server, Setup, run, walk};
use nfs4_wire::flags::access;
use nfs4_wire::{StateId, Status};

use super::{STRANGER, content_operations, make_file, read, write};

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
        for (op, _) in content_operations(StateId::ANONYMOUS, 2)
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

#[tokio::test]
#[ignore = "needs root"]
async fn noexec_stops_no_client_and_a_read_only_mount_stops_all() -> Result<()> {
    let home = tempfile::tempdir().unwrap();
    let point = home.path().join("mount");
    let _mount = Mount::new(&["-t", "tmpfs", "-o", "noexec", "tmpfs"], point.clone());
    let setup = Setup {
        export: point.clone(),
        ..Setup::privileged()
    };
    let server = setup.start();
    make_file(&server, "program", 0o713);
    make_file(&server, "private", 0o700);
    run(Command::new("mount")
        .args(["-o", "remount,bind,ro,noexec"])
        .arg(&point));

    let user = server.client(2).await.as_user(STRANGER, STRANGER);
    let asked = access::READ | access::MODIFY | access::EXECUTE;
    for (name, rights, reading) in [
        ("program", access::EXECUTE, Status::OK),
        ("private", 0, Status::ACCESS),
    ] {
        let file = user.lookup_path(name).await?;
        assert_eq!(user.access(&file, asked).await?.access, rights);
        assert_eq!(read(&user, name).await, reading);
        assert_eq!(
            user.run([put_fh(&file), write()]).await.status(),
            Status::ROFS
        );
    }
    Ok(())
}
