//! Verifiers and stale IDs tell a client of a restart, and the server's owner and scope stay the
//! same.

use nfs4_client::{Open, Outcome, Result};
use nfs4_tests::{Fixture, Server, in_every_minor, with_sessions};
use nfs4_wire::Status;

in_every_minor!(
    the_write_verifier_changes,
    an_old_client_is_told_to_start_again,
);

with_sessions!(the_server_s_name_stays_and_is_its_own);

async fn the_write_verifier_changes(minor: u32) -> Result<()> {
    let mut fixture = Fixture::new(minor).await?;
    let before = fixture.client.commit(&fixture.file).await?;
    fixture.server.restart();
    assert_ne!(
        fixture
            .server
            .client(minor)
            .await
            .commit(&fixture.file)
            .await?,
        before
    );
    Ok(())
}

async fn an_old_client_is_told_to_start_again(minor: u32) -> Result<()> {
    let mut fixture = Fixture::new(minor).await?;
    fixture.server.restart();
    let expected = fixture.by_minor(Status::STALE_CLIENTID, Status::BADSESSION);
    assert_eq!(
        fixture.client.reconnect().await?.renew().await.status(),
        expected
    );
    Ok(())
}

#[tokio::test]
async fn an_old_stateid_is_stale() -> Result<()> {
    let mut fixture = Fixture::new(0).await?;
    let (_, file) = fixture.open("a", "file", Open::read()).await?;
    fixture.server.restart();
    assert_eq!(
        fixture
            .client
            .reconnect()
            .await?
            .read(&fixture.file, file.stateid, 0, 1)
            .await
            .status(),
        Status::STALE_STATEID
    );
    Ok(())
}

async fn the_server_s_name_stays_and_is_its_own(minor: u32) -> Result<()> {
    async fn name(server: &Server, minor: u32) -> impl PartialEq + std::fmt::Debug + use<> {
        let client = server.client(minor).await;
        let exchanged = client.session().unwrap().exchange_id.clone();
        (exchanged.server_owner.major_id, exchanged.server_scope)
    }
    let mut server = Server::start();
    let before = name(&server, minor).await;
    server.restart();
    assert_eq!(name(&server, minor).await, before);
    assert_ne!(name(&Server::start(), minor).await, before);
    Ok(())
}
