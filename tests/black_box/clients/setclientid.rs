//! SETCLIENTID and SETCLIENTID_CONFIRM, which 4.0 has in place of EXCHANGE_ID.

use nfs4_client::{Client, ClientOptions, Open, Outcome, Result};
use nfs4_tests::Scene;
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
    let scene = Scene::new(0).await?;
    let reply = scene
        .client
        .run([set_client_id(&ClientOptions::minor(0))])
        .await?;
    let &SetClientIdResult { client_id, confirm } = reply.get()?;
    assert_eq!(
        scene
            .client
            .run([RenewArgs { client_id }.into()])
            .await
            .status(),
        Status::STALE_CLIENTID
    );
    let wrong = confirm.map(|byte| !byte);
    assert_eq!(
        scene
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
            scene
                .client
                .run([SetClientIdConfirmArgs { client_id, confirm }.into()])
                .await
                .status(),
            Status::OK
        );
    }
    assert_eq!(
        scene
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
    let scene = Scene::new(0).await?;
    let (_, file) = scene.open("a", "file", Open::write()).await?;
    let again = Client::connect(scene.server.address(), scene.client.options().clone()).await?;
    assert_eq!(again.client_id(), scene.client.client_id());
    assert_eq!(
        scene.write(&scene.file, file.stateid).await.status(),
        Status::OK
    );
    Ok(())
}

#[tokio::test]
async fn another_user_cannot_take_a_client_s_name() -> Result<()> {
    let scene = Scene::new(0).await?;
    scene.open("a", "file", Open::read()).await?;
    assert_eq!(
        scene
            .client
            .as_user(1234, 1234)
            .run([set_client_id(scene.client.options())])
            .await
            .status(),
        Status::CLID_INUSE
    );
    Ok(())
}
