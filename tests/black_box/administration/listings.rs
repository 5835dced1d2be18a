//! `nfs4d delegations`, users in listings, and the path filter.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::Path;

use nfs4_client::{Open, Outcome, Result};
use nfs4_tests::{
    Fixture, Mount, Server, Setup, StatefulClient, ask, eventually, listing, nfs4d, output_of,
};
use nfs4_wire::{LockType, Status};
use serde_json::{Value, json};

use super::{column, delegate_directory, id};

/// Runs in the export's directory.
fn run(server: &Server, command: &str, path: impl AsRef<Path>) -> (i32, String, String) {
    let mut nfs4d = nfs4d();
    nfs4d.current_dir(&server.setup.export);
    nfs4d.env("NFS4D_STATE_DIR", &server.setup.state_dir);
    output_of(nfs4d.args([command, "--json"]).arg(path.as_ref()))
}

fn rows(server: &Server, command: &str, path: impl AsRef<Path>) -> Value {
    let (code, output, errors) = run(server, command, path);
    assert_eq!(code, 0, "{errors}");
    serde_json::from_str(&output).unwrap()
}

/// The listed paths, from the export's root.
fn paths(server: &Server, command: &str, path: impl AsRef<Path>) -> Vec<String> {
    let root = format!("{}/", server.setup.export.canonicalize().unwrap().display());
    let relative = |path: Value| path.as_str().unwrap().replace(&root, "");
    let paths = column(&rows(server, command, path), "path");
    paths.into_iter().map(relative).collect()
}

/// A new client that has `file` in a new directory open and locked.
async fn hold(server: &Server, directory: &[u8]) -> Result<StatefulClient> {
    let path = Path::new(OsStr::from_bytes(directory));
    fs::create_dir(server.path(path)).unwrap();
    server.write_file(path.join("file"), "");
    let mut holder = StatefulClient::new(server.client(1).await).await?;
    holder.root = holder.client.lookup(&holder.root, directory).await?;
    holder.open(Open::read_write()).await?;
    holder.lock(LockType::Write, 0, 1).await?;
    Ok(holder)
}

#[tokio::test]
async fn delegations_shows_kind_holder_and_recall() -> Result<()> {
    let Fixture {
        server,
        client,
        dir,
        ..
    } = Fixture::new(1).await?;
    let holder = StatefulClient::with_delegation(&server, 1, Open::read_write()).await?;
    let delegated = async || Ok(delegate_directory(&holder.client, &dir).await?.is_some());
    eventually("a delegation", delegated).await?;
    let all = listing(&server, "delegations");
    assert_eq!(paths(&server, "delegations", "."), ["dir", "file"]);
    assert_eq!(column(&all, "kind"), ["read", "write"]);
    assert_eq!(column(&all, "directory"), [true, false]);
    assert_eq!(column(&all, "recalled"), [false, false]);
    assert_eq!(column(&all, "client"), vec![id(&holder.client); 2]);
    assert_eq!(paths(&server, "delegations", "dir"), ["dir"]);
    assert_eq!(
        column(&rows(&server, "clients", "dir"), "id"),
        [id(&holder.client)]
    );

    let mut other = StatefulClient::new(client).await?;
    assert_eq!(other.open(Open::read()).await.status(), Status::DELAY);
    let table = ask(&server, &["delegations"]).1;
    let words = table
        .lines()
        .map(|it| Vec::from_iter(it.split_whitespace().skip(2).take(2)));
    let expected = [
        ["STATE", "KIND"],
        ["held", "directory"],
        ["recalled", "write"],
    ];
    assert_eq!(Vec::from_iter(words), expected);
    holder.return_delegation().await?;
    assert_eq!(paths(&server, "delegations", "."), ["dir"]);
    Ok(())
}

#[tokio::test]
async fn each_open_and_lock_names_its_user() -> Result<()> {
    let Fixture {
        server,
        client,
        root,
        ..
    } = Fixture::new(1).await?;
    server.chmod("file", 0o666);
    let mut holders = Vec::new();
    for (owner, uid) in [("first", 54_321), ("second", 54_322)] {
        let client = client.as_user(uid, uid);
        let (mut opener, mut locker) = (client.open_owner(owner), client.lock_owner(owner));
        let file = opener.open(&root, "file", Open::read_write()).await?;
        (locker.lock(&mut opener, &file, LockType::Write, uid.into(), 1)).await?;
        holders.push((opener, locker));
    }
    for command in ["opens", "locks"] {
        let uids = column(&listing(&server, command), "uids");
        assert_eq!(uids, [json!([54_321]), json!([54_322])]);
        assert!(ask(&server, &[command]).1.contains("  54322  /"));
    }
    Ok(())
}

#[tokio::test]
async fn a_filter_goes_by_whole_components_however_it_is_typed() -> Result<()> {
    let server = Server::start();
    let holder = hold(&server, b"a").await?;
    let _others = (
        hold(&server, b"ab").await?,
        hold(&server, b"caf\xe9").await?,
    );
    symlink("a", server.path("link")).unwrap();
    fs::create_dir(server.path("unused")).unwrap();

    let absolute = server.path("a");
    for path in [
        "a",
        "a/",
        "./a//.",
        "ab/../a",
        "link",
        "link/",
        "a/file",
        absolute.to_str().unwrap(),
    ] {
        assert_eq!(paths(&server, "opens", path), ["a/file"], "{path}");
    }
    assert_eq!(paths(&server, "locks", "a"), ["a/file"]);
    assert_eq!(
        column(&rows(&server, "clients", "a"), "id"),
        [id(&holder.client)]
    );
    assert_eq!(
        paths(&server, "opens", OsStr::from_bytes(b"caf\xe9")),
        [r"caf\xe9/file"]
    );
    for above in [".", "..", "/"] {
        assert_eq!(paths(&server, "opens", above).len(), 3);
    }
    for command in ["opens", "locks", "delegations", "clients"] {
        assert_eq!(rows(&server, command, "unused"), json!([]));
    }
    Ok(())
}

#[test]
fn a_bad_path_gets_one_line_that_names_it() {
    let server = Server::start();
    fs::create_dir(server.path("../export2")).unwrap();
    for command in ["opens", "locks", "delegations", "clients", "release"] {
        for (path, phrase) in [
            ("absent\n", r"/absent\x0a: No such file"),
            ("../export2", "/export2 lies in no export"),
        ] {
            let (code, output, errors) = run(&server, command, path);
            assert_eq!((code, &*output, errors.lines().count()), (1, "", 1));
            assert!(errors.contains(phrase), "{errors}");
        }
    }
    let (code, _, errors) = run(&server, "opens", "\u{e9}/".repeat(2000));
    assert!(code == 1 && errors.contains("cannot find"), "{errors}");
}

#[tokio::test]
async fn a_file_is_found_under_each_of_its_names_and_after_its_removal() -> Result<()> {
    let server = Server::start();
    let _holder = hold(&server, b"a").await?;
    server.make_directories("b/deep");
    server.make_directories("c");
    fs::hard_link(server.path("a/file"), server.path("b/deep/link")).unwrap();
    assert_eq!(paths(&server, "opens", "a"), ["a/file"]);
    assert_eq!(paths(&server, "opens", "b"), ["b/deep/link"]);
    assert_eq!(paths(&server, "locks", "b/deep/link"), ["b/deep/link"]);
    assert_eq!(paths(&server, "opens", "c"), [""; 0]);

    fs::remove_file(server.path("a/file")).unwrap();
    assert_eq!(column(&rows(&server, "opens", "b"), "removed"), [false]);
    fs::remove_file(server.path("b/deep/link")).unwrap();
    assert_eq!(paths(&server, "opens", "b"), [""; 0]);
    assert_eq!(paths(&server, "opens", "a"), ["a/file"]);
    assert_eq!(column(&listing(&server, "opens"), "removed"), [true]);
    assert!(ask(&server, &["opens"]).1.ends_with("/a/file (deleted)\n"));
    Ok(())
}

#[tokio::test]
async fn a_name_that_looks_removed_is_not() -> Result<()> {
    let server = Server::start();
    let _holder = hold(&server, b"a").await?;
    fs::rename(server.path("a/file"), server.path("a/file (deleted)")).unwrap();
    assert_eq!(
        paths(&server, "opens", "a/file (deleted)"),
        ["a/file (deleted)"]
    );
    assert_eq!(column(&listing(&server, "opens"), "removed"), [false]);
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_filter_finds_the_files_of_an_exported_bind_mount() -> Result<()> {
    let home = tempfile::tempdir().unwrap();
    let (source, export) = (home.path().join("source"), home.path().join("export"));
    fs::create_dir(&source).unwrap();
    fs::write(source.join("file"), "").unwrap();
    let _bound = Mount::new(&["--bind", source.to_str().unwrap()], export.clone());
    let server = Setup {
        user: None,
        ..Setup::existing(export)
    }
    .start();
    let mut holder = StatefulClient::new(server.client(1).await).await?;
    holder.open(Open::read()).await?;
    assert_eq!(paths(&server, "opens", &source), ["file"]);
    Ok(())
}
