//! One client or file system cannot take all descriptors, or all pins (descriptors that cannot be
//! closed).

use std::fs;
use std::path::Path;
use std::time::Duration;

use nfs4_client::{Client, ClientOptions, Open, OpenFile, Outcome, Result};
use nfs4_tests::{
    Disk, FileSystem, LocalProgram, Server, Setup, StatefulClient, Storage, StorageKind,
    eventually, in_every_minor,
};
use nfs4_wire::LockType::Write;
use nfs4_wire::callback::CbOp;
use nfs4_wire::{FileHandle, Stability, StateId, Status};

in_every_minor!(
    clients_that_lock_all_they_can_leave_pins_for_the_next,
    a_pin_ends_with_the_last_lock,
    removed_open_files_count_against_their_opener,
);

const DESCRIPTORS: usize = 256;
/// The most pins that one client can have.
const PINS: usize = DESCRIPTORS / 4;

fn setup() -> Setup {
    limited(Setup::default())
}

fn limited(setup: Setup) -> Setup {
    setup.flag("--limit", &format!("descriptors={DESCRIPTORS}"))
}

async fn connect(server: &Server, minor: u32) -> Result<StatefulClient> {
    StatefulClient::new(server.client(minor).await).await
}

/// Makes a file locally, which takes no sync, and opens it.
async fn open(server: &Server, stateful: &mut StatefulClient, name: &str) -> Result<OpenFile> {
    server.write_file(name, "x");
    (stateful
        .opener
        .open(&stateful.root, name, Open::read_write()))
    .await
}

async fn lock(stateful: &mut StatefulClient, file: &OpenFile) -> Result<StateId> {
    stateful
        .locker
        .lock(&mut stateful.opener, file, Write, 0, 1)
        .await
}

/// Locks new files until the server answers DELAY.
async fn lock_all(
    server: &Server,
    stateful: &mut StatefulClient,
    prefix: &str,
) -> Result<Vec<OpenFile>> {
    let mut files = Vec::new();
    loop {
        let file = open(server, stateful, &format!("{prefix}-{}", files.len())).await?;
        match lock(stateful, &file).await {
            locked if locked.status() == Status::DELAY => return Ok(files),
            locked => locked?,
        };
        files.push(file);
    }
}

async fn assert_all_pins_come_free(server: &Server, stateful: &mut StatefulClient) -> Result<()> {
    for number in 0..PINS {
        let file = open(server, stateful, &format!("kept-{number}")).await?;
        eventually("a pin", async || Ok(lock(stateful, &file).await.is_ok())).await?;
    }
    Ok(())
}

async fn read(client: &Client, file: &OpenFile) -> Result<()> {
    let read = client.read(&file.handle, file.stateid, 0, 1).await?;
    assert_eq!(read.data, "x");
    Ok(())
}

#[track_caller]
fn assert_blamed(server: &Server, holder: &str) {
    server.wait_for_log("raise the limit `descriptors`");
    let log = server.log();
    let line = log.lines().find(|it| it.contains("raise the limit"));
    assert!(line.unwrap().contains(holder), "{log}");
}

fn name_of(stateful: &StatefulClient) -> String {
    format!("client {:016x}", stateful.client.client_id())
}

async fn clients_that_lock_all_they_can_leave_pins_for_the_next(minor: u32) -> Result<()> {
    let server = setup().start();
    let mut first = connect(&server, minor).await?;
    let locked = lock_all(&server, &mut first, "first").await?;
    assert_eq!(locked.len(), PINS);
    for number in 0..8 {
        let mut next = connect(&server, minor).await?;
        let files = lock_all(&server, &mut next, &number.to_string()).await?;
        assert!(!files.is_empty(), "client {number} got no lock");
    }
    let mut last = connect(&server, minor).await?;
    let file = open(&server, &mut last, "removed").await?;
    last.client.remove(&last.root, "removed").await?;
    read(&last.client, &file).await?;
    assert_blamed(&server, &name_of(&first));
    // A file that is pinned already can take further locks.
    let (locker, opener) = (&mut first.locker, &mut first.opener);
    locker.lock(opener, &locked[0], Write, 5, 1).await.map(drop)
}

async fn a_pin_ends_with_the_last_lock(minor: u32) -> Result<()> {
    let server = setup().start();
    let mut stateful = connect(&server, minor).await?;
    for number in 0..2 * PINS {
        let file = open(&server, &mut stateful, &number.to_string()).await?;
        lock(&mut stateful, &file).await?;
        stateful.locker.unlock(&file, 0, 1).await?;
    }
    assert_all_pins_come_free(&server, &mut stateful).await
}

#[tokio::test]
async fn a_lock_that_is_denied_leaves_no_pin() -> Result<()> {
    let server = setup().start();
    let (mut holder, mut denied) = (connect(&server, 1).await?, connect(&server, 1).await?);
    for number in 0..PINS {
        let name = number.to_string();
        let held = open(&server, &mut holder, &name).await?;
        let wanted = open(&server, &mut denied, &name).await?;
        lock(&mut holder, &held).await?;
        assert_eq!(lock(&mut denied, &wanted).await.status(), Status::DENIED);
        holder.opener.close(&held).await?;
    }
    assert_all_pins_come_free(&server, &mut denied).await
}

#[tokio::test]
async fn a_lapsed_client_gives_up_its_pins() -> Result<()> {
    let server = setup().lease(2).start();
    let mut lapsed = connect(&server, 1).await?;
    lock_all(&server, &mut lapsed, "lapsed").await?;
    lapsed.stop_renewing();
    server.wait_for_lease_expiry().await;
    assert_all_pins_come_free(&server, &mut connect(&server, 1).await?).await
}

#[tokio::test]
async fn a_reclaim_is_not_refused_for_want_of_pins() -> Result<()> {
    let mut server = setup().start();
    let mut before = connect(&server, 1).await?;
    let files = lock_all(&server, &mut before, "file").await?;
    server.setup.flags = ["--limit", "descriptors=64"].map(Into::into).into();
    server.restart();
    let mut after = before.reconnect(&server).await?;
    after.locker.reclaim = true;
    let mut reclaimed = Vec::new();
    for file in &files {
        let file = after.opener.reclaim(&file.handle, Open::read_write());
        let file = file.await?;
        lock(&mut after, &file).await?;
        reclaimed.push(file);
    }
    for file in &reclaimed[..PINS - 1] {
        after.opener.close(file).await?;
    }
    let last = LocalProgram::at(&server.path(format!("file-{}", PINS - 1)));
    eventually("the mirrored lock", async || Ok(last.finds_locked(0, 1))).await
}

async fn removed_open_files_count_against_their_opener(minor: u32) -> Result<()> {
    let server = setup().start();
    let mut opener = connect(&server, minor).await?;
    let mut other = StatefulClient::new(server.client_at(2).await).await?;
    for number in 0..PINS {
        open(&server, &mut opener, &number.to_string()).await?;
        other.client.remove(&other.root, number.to_string()).await?;
    }
    let file = open(&server, &mut opener, "last").await?;
    let removed = opener.client.remove(&opener.root, "last").await;
    assert_eq!(removed.status(), Status::DELAY);
    other.client.remove(&other.root, "last").await?;
    read(&opener.client, &file).await?;
    assert!(!lock_all(&server, &mut other, "locked").await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn a_refused_remove_or_rename_leaves_no_pin() -> Result<()> {
    let server = setup().start();
    server.make_directories("directory");
    let mut stateful = connect(&server, 1).await?;
    for number in 0..PINS {
        let name = number.to_string();
        open(&server, &mut stateful, &name).await?;
        let (client, root) = (&stateful.client, &stateful.root);
        let renamed = client.rename(root, "directory", root, &name).await;
        assert_eq!(renamed.status(), Status::EXIST);
        server.chmod("", 0o755);
        let removed = client.as_user(54321, 54321).remove(root, &name).await;
        assert_eq!(removed.status(), Status::ACCESS);
    }
    assert_all_pins_come_free(&server, &mut stateful).await
}

#[tokio::test]
async fn delegations_are_asked_back_when_locks_need_their_pins() -> Result<()> {
    let server = setup().start();
    let mut holder =
        StatefulClient::connect(&server, ClientOptions::minor(1).with_callbacks()).await?;
    for name in ["a", "b"] {
        server.write_file(name, "");
        holder.obtain_delegation(name, Open::read()).await?;
    }
    lock_all(&server, &mut connect(&server, 1).await?, "locked").await?;
    let callback = holder.callback().await;
    assert!(matches!(callback.op(), Some(CbOp::RecallAny(_))));
    Ok(())
}

#[tokio::test]
async fn the_client_with_the_most_open_files_loses_descriptors_first() -> Result<()> {
    let server = setup().start();
    let (mut modest, mut greedy) = (connect(&server, 1).await?, connect(&server, 1).await?);
    let mut files = Vec::new();
    for number in 0..16 {
        files.push(open(&server, &mut modest, &format!("modest-{number}")).await?);
    }
    for number in 0..2 * DESCRIPTORS {
        open(&server, &mut greedy, &number.to_string()).await?;
    }
    // Only a file that has kept its descriptor outlives this.
    for (number, file) in files.iter().enumerate() {
        fs::remove_file(server.path(format!("modest-{number}"))).unwrap();
        read(&modest.client, file).await?;
    }
    assert_blamed(&server, &name_of(&greedy));
    Ok(())
}

/// Exports `stalling` beside the server's own directory. Each has `DESCRIPTORS` files.
async fn beside(stalling: &Path) -> Result<(Server, StatefulClient, Vec<FileHandle>)> {
    let rule = "127.0.0.1(rw,insecure,no_root_squash)";
    let table = format!("$ {rule}\n{} {rule}", stalling.display());
    let server = limited(Setup::privileged().exports(&table)).start();
    let mut stateful = connect(&server, 1).await?;
    stateful.root = stateful
        .client
        .lookup_path(stalling.to_str().unwrap())
        .await?;
    let mut handles = Vec::new();
    for name in (0..DESCRIPTORS).map(|it| it.to_string()) {
        server.write_file(&name, "x");
        fs::write(stalling.join(&name), "x").unwrap();
        handles.push(stateful.client.lookup(&stateful.root, name).await?);
    }
    Ok((server, stateful, handles))
}

async fn assert_own_directory_is_served(
    server: &Server,
    stateful: &mut StatefulClient,
) -> Result<()> {
    let kept = open(server, stateful, "kept").await?;
    for name in (0..DESCRIPTORS).map(|it| it.to_string()) {
        let file = stateful
            .opener
            .open(&stateful.root, name, Open::read_write());
        let file = file.await?;
        lock(stateful, &file).await?;
        read(&stateful.client, &file).await?;
        stateful.opener.close(&file).await?;
    }
    fs::remove_file(server.path("kept")).unwrap();
    read(&stateful.client, &kept).await
}

async fn in_own_directory(server: &Server) -> Result<StatefulClient> {
    let mut stateful = connect(server, 1).await?;
    let path = server.setup.export.to_str().unwrap();
    stateful.root = stateful.client.lookup_path(path).await?;
    Ok(stateful)
}

#[tokio::test]
#[ignore = "needs root"]
async fn unsynced_files_on_a_stalled_disk_leave_room_for_other_disks() -> Result<()> {
    let outer = Disk::new(FileSystem::Ext4);
    let disk = Disk::in_directory(FileSystem::Ext4, &outer.path());
    let (server, writer, files) = beside(&disk.path()).await?;
    let mut other = in_own_directory(&server).await?;
    disk.sync();

    let frozen = outer.freeze();
    let mut verifiers = Vec::new();
    for file in &files {
        let write = (writer.client).write(file, StateId::ANONYMOUS, 0, "y", Stability::Unstable);
        // The kernel may hold a write up before the server has to.
        match tokio::time::timeout(Duration::from_secs(2), write).await {
            Ok(Ok(written)) => verifiers.push(written.verifier),
            _ => break,
        }
    }
    assert_own_directory_is_served(&server, &mut other).await?;

    drop(frozen);
    for (file, verifier) in files.iter().zip(verifiers) {
        let is_durable = async || Ok(writer.client.commit(file).await.ok() == Some(verifier));
        eventually("a COMMIT", is_durable).await?;
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn open_files_of_a_stopped_daemon_leave_room_for_other_disks() -> Result<()> {
    let storage = Storage::new(StorageKind::Bindfs);
    let (server, mut holder, _) = beside(&storage.path()).await?;
    let mut other = in_own_directory(&server).await?;
    for name in (0..DESCRIPTORS).map(|it| it.to_string()) {
        (holder.opener.open(&holder.root, name, Open::read())).await?;
    }
    let _paused = storage.pause();
    assert_own_directory_is_served(&server, &mut other).await?;
    assert_blamed(&server, storage.path().to_str().unwrap());
    Ok(())
}
