//! Each limit on state: past it comes an error and a line in the log, and under it service goes on.

use std::fs;

use nfs4_client::{Client, ClientOptions, Connection, Open, Outcome, Result};
use nfs4_tests::{
    Fixture, Setup, StatefulClient, eventually, in_every_minor, in_time, nfs4d, run_to_exit,
};
use nfs4_wire::rpc::Credential;
use nfs4_wire::{
    ClientOwner, CompoundArgs, CreateSessionArgs, ExchangeIdArgs, ExchangeIdResult, LockType, Op,
    OpResult, StateProtectArgs, Status, attr,
};

in_every_minor!(
    opens,
    locked_ranges,
    operations,
    clients,
    a_create_at_the_limit_on_opens_makes_no_file,
);

async fn opens(minor: u32) -> Result<()> {
    let fixture = Fixture::with(Setup::with_limit("opens=2"), minor).await?;
    let (mut first, file) = fixture.open("a", "file", Open::read()).await?;
    fixture.open("b", "file", Open::read()).await?;
    let refused = fixture.open("c", "file", Open::read()).await;
    assert_eq!(
        refused.status(),
        fixture.by_minor(Status::RESOURCE, Status::DELAY)
    );
    fixture.server.wait_for_log("`opens`");

    StatefulClient::with_open_file(&fixture.server, minor).await?;
    first.close(&file).await?;
    fixture.open("d", "file", Open::read()).await.map(drop)
}

#[tokio::test]
async fn owners() -> Result<()> {
    let fixture = Fixture::with(Setup::with_limit("owners=1"), 0).await?;
    let (mut owner, _) = fixture.open("a", "file", Open::read()).await?;
    assert_eq!(
        fixture.open("b", "file", Open::read()).await.status(),
        Status::RESOURCE
    );
    owner
        .open(&fixture.root, "other", Open::write().create(0o644))
        .await
        .map(drop)
}

async fn locked_ranges(minor: u32) -> Result<()> {
    let fixture = Fixture::with(Setup::with_limit("locks=2"), minor).await?;
    let full = fixture.by_minor(Status::RESOURCE, Status::DELAY);
    let mut stateful = StatefulClient::with_open_file(&fixture.server, minor).await?;
    stateful.lock(LockType::Write, 0, 10).await?;
    stateful.unlock(2, 1).await?;
    assert_eq!(stateful.lock(LockType::Write, 20, 1).await.status(), full);
    assert_eq!(stateful.unlock(5, 1).await.status(), full);
    fixture.server.wait_for_log("`locks`");

    stateful.unlock(0, 2).await?;
    stateful.lock(LockType::Write, 20, 1).await?;
    stateful.close().await?;
    let mut stateful = StatefulClient::new(stateful.client.clone()).await?;
    (stateful.opener, stateful.locker) = (
        stateful.client.open_owner("next"),
        stateful.client.lock_owner("next"),
    );
    stateful.open(Open::read_write()).await?;
    stateful.lock(LockType::Write, 0, 1).await?;
    stateful.lock(LockType::Write, 2, 1).await.map(drop)
}

async fn operations(minor: u32) -> Result<()> {
    let fixture = Fixture::with(Setup::with_limit("operations=16,payload-kib=64"), minor).await?;
    fixture.client.run(vec![Op::PutRootFh; 15]).await?;
    let refused = fixture.client.run(vec![Op::PutRootFh; 17]).await;
    assert_eq!(
        refused.status(),
        fixture.by_minor(Status::RESOURCE, Status::TOO_MANY_OPS)
    );

    assert_eq!(
        fixture
            .client
            .getattr(&fixture.root, &[attr::MAXWRITE])
            .await?
            .maxwrite,
        Some(64 << 10)
    );
    fixture.client.connection().send_record(vec![0; 200 << 10]);
    in_time("the close", fixture.client.connection().closed()).await;
    fixture.server.wait_for_log("exceeds the limit");
    Ok(())
}

async fn clients(minor: u32) -> Result<()> {
    let server = Setup::with_limit("clients=2").start();
    let (first, _second) = (server.client(1).await, server.client(minor).await);
    let refused = Client::connect(server.address(), ClientOptions::minor(minor)).await;
    assert_eq!(
        refused.status(),
        if minor == 0 {
            Status::RESOURCE
        } else {
            Status::NOSPC
        }
    );
    server.wait_for_log("`clients`");

    let rebooted = Client::connect(server.address(), first.options().clone().rebooted()).await?;
    rebooted.destroy().await?;
    server.client(minor).await.root().await.map(drop)
}

async fn exchange_id(connection: &Connection, name: &'static str) -> Result<ExchangeIdResult> {
    let client = ClientOwner {
        verifier: [0; 8],
        id: name.into(),
    };
    let args = ExchangeIdArgs {
        client,
        flags: 0,
        state_protect: StateProtectArgs::None,
        implementation: None,
    };
    match connection
        .compound(&Credential::None, &CompoundArgs::new(1, vec![args.into()]))
        .await?
        .results
        .pop()
    {
        Some(OpResult::ExchangeId(result)) => Ok(result),
        other => panic!("{other:?}"),
    }
}

async fn create_session(
    connection: &Connection,
    client: &ExchangeIdResult,
    earlier: u32,
) -> Result<Status> {
    let channel = ClientOptions::minor(1).fore_channel;
    let args = CreateSessionArgs {
        client_id: client.client_id,
        sequence_id: client.sequence_id + earlier,
        flags: 0,
        fore_channel: channel,
        back_channel: channel,
        callback_program: 0,
        callback_security: Vec::new(),
    };
    Ok(connection
        .compound(&Credential::None, &CompoundArgs::new(1, vec![args.into()]))
        .await?
        .status)
}

#[tokio::test]
async fn unconfirmed_clients_and_sessions() -> Result<()> {
    let server = Setup::with_limit("unconfirmed-clients=2,sessions=2").start();
    let established = server.client(1).await;
    let connection = Connection::connect(server.address()).await?;
    let (oldest, next) = (
        exchange_id(&connection, "a").await?,
        exchange_id(&connection, "b").await?,
    );
    exchange_id(&connection, "c").await?;
    assert_eq!(
        create_session(&connection, &oldest, 0).await?,
        Status::STALE_CLIENTID
    );
    server.wait_for_log("`unconfirmed-clients`");
    for (earlier, expected) in (0..).zip([Status::OK, Status::OK, Status::NOSPC]) {
        assert_eq!(create_session(&connection, &next, earlier).await?, expected);
    }
    established.renew().await
}

#[tokio::test]
async fn connections() -> Result<()> {
    let server = Setup::with_limit("connections=2").start();
    let (first, second) = (server.client(1).await, server.client(1).await);
    let refused = Connection::connect(server.address()).await?;
    in_time("the close", refused.closed()).await;
    server.wait_for_log("`connections`");
    first.renew().await?;
    second.connection().close().await;
    eventually("room", async || {
        Ok(Connection::connect(server.address())
            .await?
            .null()
            .await
            .is_ok())
    })
    .await
}

#[test]
fn a_wrong_limit_is_explained() {
    for (setting, hint) in [
        ("open=1", "the limits are"),
        ("opens", "opens=N"),
        ("payload-kib=2048", "to 1024"),
    ] {
        let output = run_to_exit(nfs4d().args(["serve", "/no/such/path", "--limit", setting]));
        assert!(
            !output.status.success() && String::from_utf8_lossy(&output.stderr).contains(hint),
            "{output:?}"
        );
    }
}

async fn a_create_at_the_limit_on_opens_makes_no_file(minor: u32) -> Result<()> {
    let fixture = Fixture::with(Setup::with_limit("opens=1"), minor).await?;
    let (mut owner, _) = fixture.open("a", "file", Open::read()).await?;
    for how in [Open::write().create_new(0o644), Open::write().create(0o644)] {
        let refused = owner.open(&fixture.root, "new", how).await;
        assert_eq!(
            refused.status(),
            fixture.by_minor(Status::RESOURCE, Status::DELAY)
        );
        assert!(fs::metadata(fixture.server.path("new")).is_err());
    }
    let upgrade = owner.open(&fixture.root, "file", Open::write().create(0o644));
    upgrade.await.map(drop)
}
