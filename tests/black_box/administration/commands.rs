//! The commands that see and steer a running server.

use std::ffi::OsStr;
use std::fs;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nfs4_client::{Client, ClientOptions, Open, Outcome, Result};
use nfs4_tests::{
    Fixture, Server, Setup, StatefulClient, ask, eventually, in_every_minor, listing, nfs4d,
    output_of,
};
use nfs4_wire::{LockType, Status};
use serde_json::json;

use super::id;

in_every_minor!(
    locks_shows_who_holds_and_who_waits,
    evict_frees_a_lock_for_others,
);

/// The words of each line under the headings.
fn rows(server: &Server, command: &str) -> Vec<Vec<String>> {
    let words = |line: &str| line.split_whitespace().map(String::from).collect();
    ask(server, &[command])
        .1
        .lines()
        .skip(1)
        .map(words)
        .collect()
}

/// A server that cannot change its ids acts as itself for a client's root.
fn uid_of_root(server: &Server) -> u32 {
    (server.setup.user).unwrap_or(nix::unistd::geteuid().as_raw())
}

fn real_path(server: &Server, name: &str) -> String {
    let export = server.setup.export.canonicalize().unwrap();
    format!("{}{name}", export.display())
}

#[tokio::test]
async fn status_counts_what_is_held() -> Result<()> {
    let fixture = Fixture::new(1).await?;
    let (_owner, file) = fixture.open("a", "file", Open::write()).await?;
    fixture.write(&file.handle, file.stateid).await?;
    let mut status = listing(&fixture.server, "status");
    for varying in ["uptime_seconds", "descriptors", "unwritten_bytes"] {
        assert!(status[varying].take().is_u64());
    }
    let expected = json!({
        "version": env!("CARGO_PKG_VERSION"), "pid": fixture.server.pid().as_raw(),
        "address": fixture.server.address().to_string(), "exports": [real_path(&fixture.server, "")],
        "addresses": [fixture.server.address()],
        "lease_seconds": 90, "grace": false, "connections": 1, "clients": 1, "sessions": 1,
        "opens": 1, "lock_stateids": 0, "delegations": 0, "awaited": [], "problems": [],
        "uptime_seconds": null, "descriptors": null, "unwritten_bytes": null,
    });
    assert_eq!(status, expected);
    assert!(
        rows(&fixture.server, "status")
            .iter()
            .any(|row| row == &["opens", "1"])
    );

    let mut server = fixture.server;
    server.restart();
    assert_eq!(listing(&server, "status")["grace"], true);
    Ok(())
}

async fn locks_shows_who_holds_and_who_waits(minor: u32) -> Result<()> {
    let Fixture { server, .. } = Fixture::new(minor).await?;
    let mut holder = StatefulClient::with_open_file(&server, minor).await?;
    let mut waiter = StatefulClient::with_open_file(&server, minor).await?;
    holder.lock(LockType::Write, 10, 5).await?;
    let denied = waiter.lock(LockType::ReadWait, 12, u64::MAX).await;
    assert_eq!(denied.status(), Status::DENIED);
    fs::rename(server.path("file"), server.path("dir/moved")).unwrap();

    let path = real_path(&server, "/dir/moved");
    let inode = server.path("dir/moved").metadata().unwrap().ino();
    let lock = |stateful: &StatefulClient,
                kind: &str,
                first: u64,
                last: Option<u64>,
                waiting: bool| {
        json!({
            "path": path, "inode": inode, "client": id(&stateful.client), "address": "127.0.0.1",
            "owner": "locker", "kind": kind, "first": first, "last": last, "waiting": waiting,
            "removed": false, "uids": if waiting { json!([]) } else { json!([uid_of_root(&server)]) },
        })
    };
    let held = lock(&holder, "write", 10, Some(14), false);
    let awaited = lock(&waiter, "read", 12, None, true);
    assert_eq!(listing(&server, "locks"), json!([held, awaited]));
    let shown = rows(&server, "locks");
    assert_eq!(shown[0][2..5], ["holds", "write", "10-14"]);
    assert_eq!(shown[0][6], path);
    assert_eq!(shown[1][2..], ["waits", "read", "12-end", "-", &path]);
    Ok(())
}

#[tokio::test]
async fn names_are_escaped_in_listings_and_in_the_log() -> Result<()> {
    let (name, shown) = (b"caf\xe9\n\x1b[2J\\", r"caf\xe9\x0a\x1b[2J\\");
    let server = Server::start();
    server.write_file(OsStr::from_bytes(name), "");
    let client =
        Client::connect(server.address(), ClientOptions::minor(1).named(&name[..])).await?;
    let mut owner = client.open_owner(&name[..]);
    owner
        .open(&client.root().await?, name, Open::read())
        .await?;

    let path = real_path(&server, &format!("/{shown}"));
    let inode = server
        .path(OsStr::from_bytes(name))
        .metadata()
        .unwrap()
        .ino();
    let open = json!({
        "path": path, "inode": inode, "client": id(&client), "address": "127.0.0.1",
        "owner": shown, "access": "read", "deny": "none", "removed": false,
        "uids": [uid_of_root(&server)],
    });
    assert_eq!(listing(&server, "opens"), json!([open]));
    let row = &rows(&server, "opens")[0];
    assert_eq!(row[..4], [&id(&client), "127.0.0.1", "read", "none"]);
    assert_eq!(row[5..], [path]);

    let mut clients = listing(&server, "clients");
    assert!(clients[0]["silent_seconds"].take().is_u64());
    let listed = json!({
        "id": id(&client), "name": shown, "address": "127.0.0.1", "silent_seconds": null,
        "lapsed": false, "sessions": 1, "opens": 1, "lock_stateids": 0, "delegations": 0,
        "awaited": false, "absent": false, "seconds_left": null,
    });
    assert_eq!(clients, json!([listed]));
    assert_eq!(rows(&server, "clients")[0].last().unwrap(), shown);

    assert_eq!(ask(&server, &["evict", shown]).0, 0);
    server.wait_for_log(&format!("({shown})\n"));
    Ok(())
}

async fn evict_frees_a_lock_for_others(minor: u32) -> Result<()> {
    let Fixture { server, .. } = Fixture::new(minor).await?;
    let mut holder = StatefulClient::with_open_file(&server, minor).await?;
    let mut other = StatefulClient::with_open_file(&server, minor).await?;
    holder.lock(LockType::Write, 0, 1).await?;
    holder.stop_renewing();

    let (code, _, errors) = ask(&server, &["evict", "127.0.0.1"]);
    assert!(
        code == 1 && errors.contains(&id(&holder.client)),
        "{errors}"
    );
    let (code, _, errors) = ask(&server, &["evict", "nobody"]);
    assert!(code == 1 && errors.contains("no client"), "{errors}");
    assert_eq!(
        other.lock(LockType::Write, 0, 1).await.status(),
        Status::DENIED
    );

    assert_eq!(ask(&server, &["evict", &id(&holder.client)]).0, 0);
    assert_ne!(holder.client.renew().await.status(), Status::OK);
    let locked = async || Ok(other.lock(LockType::Write, 0, 1).await.is_ok());
    eventually("the lock", locked).await
}

#[tokio::test]
async fn evict_takes_an_address_that_one_client_has() -> Result<()> {
    let server = Server::start();
    let (kept, evicted) = (server.client_at(2).await, server.client_at(3).await);
    assert_eq!(ask(&server, &["evict", "127.0.0.3"]).0, 0);
    assert_ne!(evicted.renew().await.status(), Status::OK);
    kept.renew().await
}

#[test]
fn reload_reports_warnings_skipped_exports_and_errors() {
    let server = Setup::default().exports("$ 127.0.0.1").start();
    for (text, code, phrase) in [
        ("$ 127.0.0.2(ro)", 0, ""),
        ("$", 0, "nfs4d: warning: "),
        (
            "$ 127.0.0.1(ro)\n$/missing 127.0.0.1(ro)",
            3,
            "/missing: No such file",
        ),
        ("$ 127.0.0.1 (rw)", 1, "exports:1: "),
    ] {
        server.write_exports(text);
        let outcome = ask(&server, &["reload"]);
        assert!(
            outcome.0 == code && outcome.2.contains(phrase),
            "{text}: {outcome:?}"
        );
        assert_eq!(
            listing(&server, "status")["exports"],
            json!([real_path(&server, "")])
        );
    }
    server.write_exports("");
    assert_eq!(ask(&server, &["reload"]).0, 0);
    assert_eq!(listing(&server, "status")["exports"], json!([]));
}

#[test]
fn the_unit_s_reload_fails_for_an_error_and_not_for_a_skipped_export() {
    let unit = include_str!("../../../crates/nfs4d/dist/nfs4d.service");
    let command = unit.lines().find_map(|it| it.strip_prefix("ExecReload="));
    let arguments = Vec::from_iter(command.unwrap().split(' ').skip(1));
    let server = Setup::default().exports("$ 127.0.0.1").start();
    server.write_exports("$ 127.0.0.1\n$/missing 127.0.0.1");
    let (code, _, errors) = ask(&server, &arguments);
    assert!(
        code == 0 && errors.contains("/missing: No such"),
        "{errors}"
    );
    server.write_exports("$ 127.0.0.1(rww)");
    let (code, _, errors) = ask(&server, &arguments);
    assert!(code == 1 && errors.contains("exports:1: "), "{errors}");
}

#[test]
fn the_socket_is_private_works_at_any_depth_and_outlasts_a_crash() {
    let state_dir = "deep".repeat(40).into();
    let mut server = Setup {
        state_dir,
        ..Setup::default()
    }
    .start();
    let socket = server.setup.state_dir.join("control");
    assert_eq!(socket.metadata().unwrap().mode() & 0o777, 0o600);
    server.kill();
    let (code, _, errors) = ask(&server, &["status"]);
    assert!(
        code == 1 && errors.contains("no nfs4d is running"),
        "{errors}"
    );
    server.restart();
    assert_eq!(listing(&server, "status")["pid"], server.pid().as_raw());
    assert!(server.stop().success());
    assert!(!socket.exists());
}

#[test]
#[ignore = "needs root"]
fn another_user_is_refused_even_if_the_socket_is_opened_to_all() {
    let server = Setup::privileged().start();
    let state_dir = &server.setup.state_dir;
    for path in [state_dir, &state_dir.join("control")] {
        fs::set_permissions(path, fs::Permissions::from_mode(0o777)).unwrap();
    }
    // Another user may have no path to the program, but can run an open descriptor.
    let program = fs::File::open(nfs4d().get_program()).unwrap();
    let mut command = Command::new(format!("/proc/self/fd/{}", program.as_raw_fd()));
    command
        .uid(4321)
        .gid(4321)
        .env("NFS4D_STATE_DIR", state_dir);
    let (code, _, errors) = output_of(command.arg("clients"));
    assert!(code == 1 && errors.contains("own user may ask"), "{errors}");
}
