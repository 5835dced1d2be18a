//! Rate limits slow down whom they name and nobody else, and cause no error.
//!
//! A limit is too low for the requests to end while a test runs, or only the least time is checked.

use std::time::{Duration, Instant};

use nfs4_client::op::{self, put_fh};
use nfs4_client::{Client, ClientOptions, Open, Outcome, Result};
use nfs4_tests::{Fixture, Server, Setup, StatefulClient, eventually, in_every_minor, in_time};
use nfs4_tests::{ask, listing};
use nfs4_wire::{
    CopyArgs, CopyRequirements, CopyResult, FileHandle, Op, Stability, StateId, Status, attr,
};
use serde_json::json;
use tokio::task::JoinSet;

in_every_minor!(
    a_throttled_user_holds_up_no_other_and_gets_no_error,
    a_throttled_user_keeps_its_lease,
    a_create_that_waits_loses_its_rights_at_a_reload,
    a_recalled_delegations_writes_are_not_throttled,
);

const HEAVY: u32 = 1001;
const LIGHT: u32 = 1002;
const MIB: usize = 1 << 20;
/// One WRITE of a mebibyte then takes a minute.
const LOWEST: &str = "16K";

#[track_caller]
fn limit(server: &Server, arguments: &[&str]) -> String {
    let (code, output, errors) = ask(server, &[&["limit"], arguments].concat());
    assert_eq!((code, &*errors), (0, ""));
    output
}

async fn shared_file(setup: Setup, minor: u32) -> Result<Fixture> {
    let fixture = Fixture::with(setup, minor).await?;
    fixture.server.chmod("file", 0o666);
    Ok(fixture)
}

/// Returns once the server has read them all. Write number N begins at N mebibytes.
async fn start_writes(
    client: &Client,
    file: &FileHandle,
    count: usize,
    bytes: usize,
) -> Result<JoinSet<Result<()>>> {
    let (mut writes, data) = (JoinSet::new(), bytes::Bytes::from(vec![7; bytes]));
    for index in 0..count {
        let (client, file, data) = (client.clone(), file.clone(), data.clone());
        writes.spawn(async move {
            let offset = (index * MIB) as u64;
            let written =
                client.write(&file, StateId::ANONYMOUS, offset, data, Stability::Unstable);
            assert_eq!(written.await?.count as usize, bytes);
            Ok(())
        });
    }
    for _ in 0..count {
        tokio::task::yield_now().await;
    }
    in_time("the connection to be read", client.connection().null()).await?;
    Ok(writes)
}

async fn finish(writes: JoinSet<Result<()>>) -> Result<()> {
    in_time("the writes", writes.join_all())
        .await
        .into_iter()
        .collect()
}

async fn list_and_write(client: &Client, fixture: &Fixture) -> Result<()> {
    in_time("another user", async {
        assert_eq!(client.readdir(&fixture.root, &[attr::SIZE]).await?.len(), 4);
        let written = client.write(
            &fixture.file,
            StateId::ANONYMOUS,
            0,
            vec![7; MIB],
            Stability::Unstable,
        );
        written.await.map(drop)
    })
    .await
}

/// The writes are more than a connection buffers, and with the other user's they fill 64 slots.
async fn a_throttled_user_holds_up_no_other_and_gets_no_error(minor: u32) -> Result<()> {
    let fixture = shared_file(Setup::with_limit("connection-buffer-mib=8"), minor).await?;
    let (server, client) = (&fixture.server, &fixture.client);
    limit(server, &["--user", "1001", "--bytes", LOWEST]);
    let mut writes = start_writes(&client.as_user(HEAVY, HEAVY), &fixture.file, 63, MIB).await?;
    for _ in 0..2 {
        list_and_write(&client.as_user(LIGHT, LIGHT), &fixture).await?;
    }
    assert!(writes.try_join_next().is_none());
    assert_eq!(fixture.metadata("file").len(), MIB as u64);
    if let Some(session) = client.session() {
        assert_eq!(session.target_highest_slot(), 1023);
    }

    let said = limit(server, &["--user", "1001", "--remove"]);
    assert_eq!(said, "From now on user 1001 is no longer limited\n");
    finish(writes).await?;
    assert_eq!(fixture.metadata("file").len(), 63 * MIB as u64);
    Ok(())
}

#[tokio::test]
async fn without_room_for_its_data_a_write_runs_and_its_reply_waits() -> Result<()> {
    let fixture = shared_file(Setup::with_limit("buffer-mib=8"), 0).await?;
    let (server, client) = (&fixture.server, &fixture.client);
    limit(server, &["--user", "1001", "--bytes", LOWEST]);
    let mut writes = start_writes(&client.as_user(HEAVY, HEAVY), &fixture.file, 30, MIB).await?;
    eventually("the data", async || {
        Ok(fixture.metadata("file").len() > 20 * MIB as u64)
    })
    .await?;
    list_and_write(&client.as_user(LIGHT, LIGHT), &fixture).await?;
    assert!(writes.try_join_next().is_none());
    limit(server, &["--user", "1001", "--bytes", "none"]);
    finish(writes).await
}

async fn a_throttled_user_keeps_its_lease(minor: u32) -> Result<()> {
    let fixture = shared_file(Setup::default().lease(5), minor).await?;
    let mut holder =
        StatefulClient::connect(&fixture.server, ClientOptions::minor(minor).slots(4)).await?;
    holder.open(Open::read_write()).await?;
    holder.lock(nfs4_wire::LockType::Write, 0, 1).await?;
    limit(
        &fixture.server,
        &["--client", "127.0.0.1", "--bytes", LOWEST],
    );
    // In a session these take every slot, so the client cannot renew.
    let writes = start_writes(&holder.client, &fixture.file, 4, MIB).await?;
    fixture.server.wait_for_lease_expiry().await;

    let mut rival = StatefulClient::with_open_file(&fixture.server, minor).await?;
    assert_eq!(
        rival.lock(nfs4_wire::LockType::Write, 0, 1).await.status(),
        Status::DENIED
    );
    limit(
        &fixture.server,
        &["--client", "::ffff:127.0.0.1", "--remove"],
    );
    finish(writes).await?;
    holder.unlock(0, 1).await.map(drop)
}

async fn a_recalled_delegations_writes_are_not_throttled(minor: u32) -> Result<()> {
    let fixture = shared_file(Setup::default(), minor).await?;
    let server = &fixture.server;
    server.write_file("other", "");
    let other = fixture.client.lookup(&fixture.root, "other").await?;
    let holder = StatefulClient::with_delegation(server, minor, Open::read()).await?;
    limit(server, &["--user", "0", "--bytes", LOWEST]);
    let mut writes = start_writes(&holder.client, &other, 8, MIB).await?;

    let mut rival = fixture.client.open_owner("rival");
    assert_eq!(
        rival
            .open(&fixture.root, "file", Open::write())
            .await
            .status(),
        Status::DELAY
    );
    holder.recall().await;
    // A 4.0 request does not name its client.
    match minor {
        0 => assert!(writes.try_join_next().is_none()),
        _ => finish(writes).await?,
    }
    holder.return_delegation().await
}

#[tokio::test]
async fn reads_writes_and_copies_take_at_least_as_long_as_the_limit_says() -> Result<()> {
    let setup = Setup::default().options("insecure,no_root_squash,export_bytes=8M");
    let fixture = shared_file(setup, 2).await?;
    let (client, file) = (&fixture.client, &fixture.file);
    // All of 4 MiB but the burst, and a last portion.
    let least = Duration::from_millis(350);
    let began = Instant::now();
    finish(start_writes(client, file, 4, MIB).await?).await?;
    assert!(began.elapsed() >= least);

    let began = Instant::now();
    for index in 0..4 {
        client
            .read(file, StateId::ANONYMOUS, index << 20, 1 << 20)
            .await?;
    }
    assert!(began.elapsed() >= least);

    let copier = Client::connect(
        fixture.server.address(),
        ClientOptions::minor(2).with_callbacks(),
    )
    .await?;
    for synchronous in [true, false] {
        let target = client
            .create_file(&fixture.root, synchronous.to_string(), 0o666)
            .await?;
        let copy = CopyArgs {
            source_stateid: StateId::ANONYMOUS,
            target_stateid: StateId::ANONYMOUS,
            source_offset: 0,
            target_offset: 0,
            count: 0,
            requirements: CopyRequirements {
                consecutive: true,
                synchronous,
            },
            source_servers: Vec::new(),
        };
        let began = Instant::now();
        let reply = copier
            .run([put_fh(file), Op::SaveFh, put_fh(&target), copy.into()])
            .await?;
        assert_eq!(
            reply.get::<CopyResult>()?.requirements.synchronous,
            synchronous
        );
        if !synchronous {
            in_time("CB_OFFLOAD", copier.callbacks().next()).await;
        }
        assert!(began.elapsed() >= least);
    }
    Ok(())
}

#[tokio::test]
async fn a_read_counts_only_the_bytes_that_the_file_has() -> Result<()> {
    let fixture = shared_file(Setup::default().options("insecure,user_bytes=16K"), 1).await?;
    for _ in 0..3 {
        let read = fixture
            .client
            .read(&fixture.file, StateId::ANONYMOUS, 0, 1 << 20);
        assert_eq!(in_time("READ", read).await?.data, Fixture::TEXT);
    }
    Ok(())
}

#[tokio::test]
async fn operations_are_limited_but_never_those_that_give_up_state() -> Result<()> {
    let fixture = shared_file(Setup::default(), 1).await?;
    let (server, client) = (&fixture.server, &fixture.client);
    let (mut owner, open) = fixture.open("owner", "file", Open::read()).await?;
    limit(
        server,
        &[
            "--export",
            server.path("").to_str().unwrap(),
            "--operations",
            "20",
        ],
    );
    let getattr = [put_fh(&fixture.file), op::getattr(&[attr::SIZE])];
    let began = Instant::now();
    client
        .run(Vec::from_iter(getattr.iter().cycle().take(20).cloned()))
        .await?;
    assert!(began.elapsed() >= Duration::from_millis(350));

    limit(server, &["--user", "root", "--operations", "1"]);
    let mut writes = start_writes(client, &fixture.file, 62, 1).await?;
    in_time("SEQUENCE", client.renew()).await?;
    in_time("CLOSE", owner.close(&open)).await?;
    assert!(std::iter::from_fn(|| writes.try_join_next()).count() < 61);
    Ok(())
}

#[tokio::test]
async fn users_who_share_a_limit_take_turns() -> Result<()> {
    let fixture = shared_file(Setup::default().options("insecure,client_bytes=16K"), 0).await?;
    let user = |uid| fixture.client.as_user(uid, uid);
    let mut flood = start_writes(&user(HEAVY), &fixture.file, 8, MIB).await?;
    finish(start_writes(&user(LIGHT), &fixture.file, 1, 2048).await?).await?;
    assert!(flood.try_join_next().is_none());
    Ok(())
}

#[tokio::test]
async fn a_reload_changes_the_limits_and_the_rights_of_requests_that_wait() -> Result<()> {
    let line = |options| format!("$ 127.0.0.1(fsid=0,insecure,no_root_squash,{options})\n");
    let mut fixture = shared_file(
        Setup::default().exports(&line("rw,user_bytes=16K,user_bytes=1002:none")),
        1,
    )
    .await?;
    let (heavy, file) = (fixture.client.as_user(HEAVY, HEAVY), fixture.file.clone());
    let writes = start_writes(&heavy, &file, 4, MIB).await?;
    list_and_write(&fixture.client.as_user(LIGHT, LIGHT), &fixture).await?;
    let rows = listing(&fixture.server, "limit");
    assert_eq!(
        (
            &rows[0]["by"],
            &rows[0]["bytes_per_second"],
            &rows[1]["uid"]
        ),
        (&json!("user"), &json!(16384), &json!(1002))
    );
    fixture.server.reload(&line("rw,user_bytes=1G"));
    finish(writes).await?;

    fixture.server.reload(&line("rw,user_bytes=1001:16K"));
    let writes = start_writes(&heavy, &file, 1, MIB).await?;
    fixture.server.reload(&line("ro"));
    assert_eq!(finish(writes).await.status(), Status::ROFS);
    Ok(())
}

/// Sends a request behind a minute's worth of others, under a limit of one operation a second.
async fn send_late<T: Send + 'static>(
    fixture: &Fixture,
    request: impl Future<Output = T> + Send + 'static,
) -> Result<(JoinSet<Result<()>>, tokio::task::JoinHandle<T>)> {
    fixture.server.write_file("other", "");
    let other = fixture.client.lookup(&fixture.root, "other").await?;
    limit(&fixture.server, &["--user", "0", "--operations", "1"]);
    let writes = start_writes(&fixture.client, &other, 62, 1).await?;
    let late = tokio::spawn(request);
    tokio::task::yield_now().await;
    fixture.client.connection().null().await?;
    Ok((writes, late))
}

async fn a_create_that_waits_loses_its_rights_at_a_reload(minor: u32) -> Result<()> {
    let line = |access| format!("$ 127.0.0.1(fsid=0,insecure,no_root_squash,{access})\n");
    let mut fixture = shared_file(Setup::default().exports(&line("rw")), minor).await?;
    let (client, root) = (fixture.client.clone(), fixture.root.clone());
    let create = async move { client.create_file(&root, "new", 0o644).await };
    let (_writes, created) = send_late(&fixture, create).await?;
    fixture.server.reload(&line("ro"));
    limit(&fixture.server, &["--user", "0", "--remove"]);
    assert_eq!(
        in_time("OPEN", created).await.unwrap().status(),
        Status::ROFS
    );
    assert!(!fixture.exists("new"));
    Ok(())
}

#[tokio::test]
async fn a_recall_by_a_request_that_has_waited_leaves_the_holder_a_whole_lease() -> Result<()> {
    let fixture = shared_file(Setup::default().lease(8), 1).await?;
    let holder = StatefulClient::with_delegation(&fixture.server, 1, Open::read()).await?;
    let (client, root) = (fixture.client.clone(), fixture.root.clone());
    let remove = async move { client.remove(&root, "file").await };
    let (_writes, removed) = send_late(&fixture, remove).await?;
    fixture.server.wait_for_lease_expiry().await;
    limit(&fixture.server, &["--user", "0", "--remove"]);
    holder.recall().await;
    // The server holds the REMOVE for a moment, and then has a tick.
    drop(in_time("REMOVE", removed).await);
    tokio::time::sleep(Duration::from_millis(1100)).await;
    holder.return_delegation().await
}

#[tokio::test]
async fn a_stop_answers_the_requests_that_wait_and_keeps_the_limits() -> Result<()> {
    let mut fixture = shared_file(Setup::default(), 1).await?;
    limit(&fixture.server, &["--user", "0", "--bytes", LOWEST]);
    let said = limit(&fixture.server, &["--user", "0", "--operations", "500"]);
    assert_eq!(
        said,
        "From now on user 0 is limited to 16K bytes and 500 operations a second\n"
    );
    let writes = start_writes(&fixture.client, &fixture.file, 4, MIB).await?;
    let stopping = std::thread::spawn(move || {
        assert!(fixture.server.stop().success());
        fixture.server.launch().unwrap();
        fixture
    });
    finish(writes).await?;
    let fixture = stopping.join().unwrap();
    assert_eq!(
        limit(&fixture.server, &[]),
        "LIMITED  BYTES/S  OPERATIONS/S  SET BY\nuser 0   16K      500           nfs4d limit\n"
    );
    Ok(())
}

#[test]
fn a_bad_limit_gets_one_line_that_names_it_and_changes_nothing() {
    let server = Server::start();
    server.make_directories("inside");
    limit(&server, &["--user", "7", "--bytes", "1M"]);
    let (before, inside) = (listing(&server, "limit"), server.path("inside"));
    for (arguments, named) in [
        (&["--user", "7", "--bytes", "10"][..], "'10'"),
        (&["--user", "7", "--bytes", "10Mb"], "'10Mb'"),
        (
            &["--user", "7", "--bytes", "2M", "--operations", "-1"],
            "'-1'",
        ),
        (&["--user", "no such\x1b[0m", "--bytes", "1M"], "no such"),
        (&["--user", "8", "--remove"], "user 8"),
        (&["--user", "7"], "--bytes"),
        (&["--bytes", "1M"], "--user"),
        (
            &["--user", "7", "--client", "::1", "--bytes", "1M"],
            "--client",
        ),
        (&["--client", "10.0.0.300", "--bytes", "1M"], "10.0.0.300"),
        (&["--export", "/no/such", "--bytes", "1M"], "/no/such"),
        (
            &["--export", inside.to_str().unwrap(), "--bytes", "1M"],
            "inside",
        ),
    ] {
        let (code, output, errors) = ask(&server, &[&["limit"], arguments].concat());
        assert!(
            code != 0 && output.is_empty() && errors.contains(named),
            "{arguments:?}: {errors}"
        );
        assert!(
            errors.lines().count() == 1 && !errors.contains('\x1b'),
            "{errors}"
        );
    }
    assert_eq!(listing(&server, "limit"), before);
}
