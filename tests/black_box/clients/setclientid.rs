//! SETCLIENTID and SETCLIENTID_CONFIRM, which 4.0 has in place of EXCHANGE_ID.

use nfs4_client::{Client, ClientOptions, Open, Outcome, Result};
use nfs4_tests::Fixture;
use nfs4_wire::{
    NetAddr, Op, RenewArgs, SetClientIdArgs, SetClientIdConfirmArgs, SetClientIdResult, Status,
};

fn set_client_id(options: &ClientOptions) -> Op {
    SetClientIdArgs {
        client: options.owner(),
        callback_program: 0,
        callback_address: NetAddr::default(),
        callback_ident: 0,
    }
    .into()
}

#[tokio::test]
async fn an_unconfirmed_client_id_is_stale() -> Result<()> {
    let fixture = Fixture::new(0).await?;
    let reply = fixture
        .client
        .run([set_client_id(&ClientOptions::minor(0))])
        .await?;
    let &SetClientIdResult { client_id, confirm } = reply.get()?;
    assert_eq!(
        fixture
            .client
            .run([RenewArgs { client_id }.into()])
            .await
            .status(),
        Status::STALE_CLIENTID
    );
    let wrong = confirm.map(|byte| !byte);
    assert_eq!(
        fixture
            .client
            .run([SetClientIdConfirmArgs {
                client_id,
                confirm: wrong
            }
            .into()])
            .await
            .status(),
        Status::STALE_CLIENTID
    );
    for _ in 0..2 {
        assert_eq!(
            fixture
                .client
                .run([SetClientIdConfirmArgs { client_id, confirm }.into()])
                .await
                .status(),
            Status::OK
        );
    }
    assert_eq!(
        fixture
            .client
            .run([RenewArgs { client_id }.into()])
            .await
            .status(),
        Status::OK
    );
    Ok(())
}

#[tokio::test]
async fn setclientid_with_the_same_verifier_keeps_the_state() -> Result<()> {
    let fixture = Fixture::new(0).await?;
    let (_, file) = fixture.open("a", "file", Open::write()).await?;
    let again = Client::connect(fixture.server.address(), fixture.client.options().clone()).await?;
    assert_eq!(again.client_id(), fixture.client.client_id());
    assert_eq!(
        fixture.write(&fixture.file, file.stateid).await.status(),
        Status::OK
    );
    Ok(())
}

#[tokio::test]
async fn another_user_cannot_take_a_client_s_name() -> Result<()> {
    let fixture = Fixture::new(0).await?;
    fixture.open("a", "file", Open::read()).await?;
    assert_eq!(
        fixture
            .client
            .as_user(1234, 1234)
            .run([set_client_id(fixture.client.options())])
            .await
            .status(),
        Status::CLID_INUSE
    );
    Ok(())
}
