//! Each limit on state: past it comes an error and a line in the log, and under it service goes on.

use std::fs;

use nfs4_client::{Client, ClientOptions, Connection, Open, Outcome, Result};
use nfs4_tests::{Party, Scene, Setup, eventually, in_every_minor, in_time, nfs4d, run_to_exit};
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
    let scene = Scene::with(Setup::with_limit("opens=2"), minor).await?;
    let (mut first, file) = scene.open("a", "file", Open::read()).await?;
    scene.open("b", "file", Open::read()).await?;
    let refused = scene.open("c", "file", Open::read()).await;
    assert_eq!(
        refused.status(),
        scene.by_minor(Status::RESOURCE, Status::DELAY)
    );
    scene.server.wait_for_log("`opens`");

    Party::with_open_file(&scene.server, minor).await?;
    first.close(&file).await?;
    scene.open("d", "file", Open::read()).await.map(drop)
}

#[tokio::test]
async fn owners() -> Result<()> {
    let scene = Scene::with(Setup::with_limit("owners=1"), 0).await?;
    let (mut owner, _) = scene.open("a", "file", Open::read()).await?;
    assert_eq!(
        scene.open("b", "file", Open::read()).await.status(),
        Status::RESOURCE
    );
    owner
        .open(&scene.root, "other", Open::write().create(0o644))
        .await
        .map(drop)
}

async fn locked_ranges(minor: u32) -> Result<()> {
    let scene = Scene::with(Setup::with_limit("locks=2"), minor).await?;
    let full = scene.by_minor(Status::RESOURCE, Status::DELAY);
    let mut party = Party::with_open_file(&scene.server, minor).await?;
    party.lock(LockType::Write, 0, 10).await?;
    party.unlock(2, 1).await?;
    assert_eq!(party.lock(LockType::Write, 20, 1).await.status(), full);
    assert_eq!(party.unlock(5, 1).await.status(), full);
    scene.server.wait_for_log("`locks`");

    party.unlock(0, 2).await?;
    party.lock(LockType::Write, 20, 1).await?;
    party.close().await?;
    let mut party = Party::new(party.client.clone()).await?;
    (party.opener, party.locker) = (
        party.client.open_owner("next"),
        party.client.lock_owner("next"),
    );
    party.open(Open::read_write()).await?;
    party.lock(LockType::Write, 0, 1).await?;
    party.lock(LockType::Write, 2, 1).await.map(drop)
}

async fn operations(minor: u32) -> Result<()> {
    let scene = Scene::with(Setup::with_limit("operations=16,payload-kib=64"), minor).await?;
    scene.client.run(vec![Op::PutRootFh; 15]).await?;
    let refused = scene.client.run(vec![Op::PutRootFh; 17]).await;
    assert_eq!(
        refused.status(),
        scene.by_minor(Status::RESOURCE, Status::TOO_MANY_OPS)
    );

    assert_eq!(
        scene
            .client
            .getattr(&scene.root, &[attr::MAXWRITE])
            .await?
            .maxwrite,
        Some(64 << 10)
    );
    scene.client.connection().send_record(vec![0; 200 << 10]);
    in_time("the close", scene.client.connection().closed()).await;
    scene.server.wait_for_log("exceeds the limit");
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
    let scene = Scene::with(Setup::with_limit("opens=1"), minor).await?;
    let (mut owner, _) = scene.open("a", "file", Open::read()).await?;
    for how in [Open::write().create_new(0o644), Open::write().create(0o644)] {
        let refused = owner.open(&scene.root, "new", how).await;
        assert_eq!(
            refused.status(),
            scene.by_minor(Status::RESOURCE, Status::DELAY)
        );
        assert!(fs::metadata(scene.server.path("new")).is_err());
    }
    let upgrade = owner.open(&scene.root, "file", Open::write().create(0o644));
    upgrade.await.map(drop)
}
