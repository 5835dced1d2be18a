//! State directories as releases left them. `tests/fixtures/README.md` says what they hold.

use std::net::SocketAddr;
use std::os::unix::fs::chown;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use nfs4_client::{Client, ClientOptions, Open, Outcome, Result};
use nfs4_tests::{Server, Setup, StatefulClient, listing, nfs4d, output_of};
use nfs4_wire::LockType::Write;
use nfs4_wire::Status;
use nfs4_wire::flags::share_deny;
use redb::{ReadableDatabase, ReadableTable, TableDefinition};
use serde_json::{Value, json};

/// The clients of every fixture, by name, with their minor versions.
const CLIENTS: [(&str, u32); 3] = [("locker-4.0", 0), ("locker-4.1", 1), ("reader-4.2", 2)];

macro_rules! fixture {
    ($directory:literal: $($name:literal),*) => {
        &[$(($name, include_bytes!(concat!("../../fixtures/", $directory, "/", $name)))),*]
    };
}

type Files = &'static [(&'static str, &'static [u8])];

const FORMAT_1: Files = fixture!("records-1": "identity", "clients.redb");
const FORMAT_2: Files = fixture!("records-2": "identity", "clients.redb", "clients.current");
const PLANNED_STOP_1: Files =
    fixture!("planned-stop-1": "identity", "clients.redb", "clients.current", "planned-stop");

/// A server that is not running, and whose state directory has only these files.
fn stopped_with(files: Files) -> Server {
    let mut server = Server::start();
    server.kill();
    server.write_file("file", "");
    let Setup {
        state_dir, user, ..
    } = &server.setup;
    for entry in state_dir.read_dir().unwrap() {
        fs::remove_file(entry.unwrap().path()).unwrap();
    }
    for (name, bytes) in files {
        fs::write(state_dir.join(name), bytes).unwrap();
        chown(state_dir.join(name), *user, *user).unwrap();
    }
    server
}

fn stored_format(server: &Server) -> Vec<u8> {
    let database = redb::Database::open(server.setup.state_dir.join("clients.redb")).unwrap();
    let records = TableDefinition::<&[u8], &[u8]>::new("records");
    let table = database.begin_read().unwrap().open_table(records).unwrap();
    table.get(&b"format"[..]).unwrap().unwrap().value().into()
}

/// Checks that `status` awaits the clients of a fixture, for their lease of 600 s.
#[track_caller]
pub fn assert_awaits_all(status: &Value, address: Option<&str>) {
    let awaited = status["awaited"].as_array().unwrap();
    let found = Vec::from_iter(awaited.iter().map(|it| json!([it["name"], it["address"]])));
    assert_eq!(found, CLIENTS.map(|(name, _)| json!([name, address])));
    assert!(awaited[0]["seconds_left"].as_u64().unwrap() > 400);
}

/// Has the clients of a fixture take their state, in the files `file` and `delegated`.
pub async fn take_state(server: SocketAddr) -> Result<Vec<StatefulClient>> {
    let mut all = Vec::new();
    for (name, minor) in CLIENTS {
        let mut options = ClientOptions::minor(minor).named(name);
        options.callbacks = name.starts_with("reader");
        let mut it = StatefulClient::new(Client::connect(server, options).await?).await?;
        if name.starts_with("reader") {
            it.obtain_delegation("delegated", Open::read()).await?;
        } else {
            it.open(Open::read_write()).await?;
            it.lock(Write, minor.into(), 1).await?;
        }
        all.push(it);
    }
    if new_fixtures().is_some() {
        // Until the records are narrowed to those files.
        tokio::time::sleep(Duration::from_secs(10)).await;
    }
    Ok(all)
}

/// Where to save what this program writes, as new fixtures.
pub fn new_fixtures() -> Option<PathBuf> {
    env::var_os("NFS4D_TEST_NEW_FIXTURES").map(PathBuf::from)
}

async fn come_back(
    server: SocketAddr,
    (name, minor): (&'static str, u32),
) -> Result<StatefulClient> {
    let options = ClientOptions::minor(minor).named(name).reclaiming();
    StatefulClient::new(Client::connect(server, options).await?).await
}

async fn newcomer(server: SocketAddr) -> Result<StatefulClient> {
    StatefulClient::new(Client::connect(server, ClientOptions::minor(1)).await?).await
}

/// Version 1 names no files, so the locks are awaited, and can be reclaimed, in any file.
pub async fn assert_locks_are_reclaimed(server: SocketAddr) -> Result<()> {
    let other = newcomer(server).await?;
    let handle = other.client.lookup_path("file").await?;
    assert_eq!(
        other.locker.test(&handle, Write, 0, 1).await.status(),
        Status::GRACE
    );
    for client @ (name, minor) in CLIENTS {
        let mut back = come_back(server, client).await?;
        let file = back.opener.reclaim(&handle, Open::read_write()).await?;
        if name.starts_with("locker") {
            back.locker.reclaim = true;
            (back
                .locker
                .lock(&mut back.opener, &file, Write, minor.into(), 1))
            .await?;
        }
    }
    Ok(())
}

/// Later versions name files, which are not those of this export. So nothing here is held up, as
/// it would be if that list were lost.
pub async fn assert_other_files_are_served(server: SocketAddr, was_planned: bool) -> Result<()> {
    let mut other = newcomer(server).await?;
    other.open(Open::read_write()).await?;
    other.lock(Write, 0, 10).await?;
    other.unlock(0, 10).await?;
    other.close().await?;
    // Only a planned stop lists opens, which a deny mode conflicts with.
    let denying = other.open(Open::read_write().deny(share_deny::WRITE)).await;
    assert_eq!(
        denying.status(),
        if was_planned {
            Status::OK
        } else {
            Status::GRACE
        }
    );
    for client in CLIENTS {
        let mut back = come_back(server, client).await?;
        back.opener
            .reclaim(&other.file().handle, Open::read())
            .await?;
    }
    Ok(())
}

#[tokio::test]
async fn version_1_is_migrated_whole_and_its_clients_reclaim() -> Result<()> {
    let mut server = stopped_with(FORMAT_1);
    server.restart();
    assert_awaits_all(&listing(&server, "status"), None);
    server.kill();
    assert_eq!(stored_format(&server), [0, 0, 0, 2]);
    server.restart();
    assert_awaits_all(&listing(&server, "status"), None);
    assert_eq!(server.log().matches("migrated").count(), 1);
    assert_eq!(
        fs::read(server.setup.state_dir.join("identity")).unwrap(),
        FORMAT_1[0].1
    );
    assert_locks_are_reclaimed(server.address()).await
}

#[test]
fn a_start_that_fails_leaves_version_1() {
    let server = stopped_with(FORMAT_1);
    // The exports are opened after the state directory.
    let exports = server.write_exports("$/file *(rw)");
    let mut command = nfs4d();
    command
        .args(["serve", "--listen", "127.0.0.1:0", "--exports"])
        .arg(exports);
    let (code, _, errors) = output_of(command.arg("--state-dir").arg(&server.setup.state_dir));
    assert!(code == 1 && errors.contains("export/file"), "{errors}");
    assert_eq!(stored_format(&server), [0, 0, 0, 1]);
}

#[tokio::test]
async fn version_2_opens_whole() -> Result<()> {
    let mut server = stopped_with(FORMAT_2);
    server.restart();
    assert_awaits_all(&listing(&server, "status"), Some("127.0.0.1"));
    assert_other_files_are_served(server.address(), false).await
}

#[tokio::test]
async fn version_1_of_a_planned_stop_opens_whole() -> Result<()> {
    let mut server = stopped_with(PLANNED_STOP_1);
    server.restart();
    assert_awaits_all(&listing(&server, "status"), Some("127.0.0.1"));
    assert_other_files_are_served(server.address(), true).await
}

#[tokio::test]
async fn what_this_program_writes_opens() -> Result<()> {
    for (fixture, is_planned) in [("records", false), ("planned-stop", true)] {
        let mut server = Setup::default().lease(600).start();
        server.write_file("file", "");
        server.write_file("delegated", "");
        let _clients = take_state(server.address()).await?;
        match is_planned {
            true => assert!(server.stop().success()),
            false => server.kill(),
        }
        if let Some(saved) = new_fixtures().map(|it| it.join(fixture)) {
            fs::create_dir_all(&saved).unwrap();
            let names = ["identity", "clients.redb", "clients.current"].into_iter();
            for name in names.chain(is_planned.then_some("planned-stop")) {
                fs::copy(server.setup.state_dir.join(name), saved.join(name)).unwrap();
            }
        }
        server.restart();
        assert_awaits_all(&listing(&server, "status"), Some("127.0.0.1"));
    }
    Ok(())
}
