//! Making, binding and destroying sessions and their client IDs.

use nfs4_client::{Client, ClientOptions, Open, Outcome, Reply, Result};
use nfs4_tests::{Fixture, with_sessions};
use nfs4_wire::flags::exchange_id;
use nfs4_wire::{
    BindConnToSessionArgs, BindConnToSessionResult, BoundDirection, ChannelDirection,
    CreateSessionArgs, DestroyClientIdArgs, DestroySessionArgs, ExchangeIdArgs, ExchangeIdResult,
    Op, OpenConfirmArgs, RenewArgs, StateId, StateProtectArgs, Status,
};

with_sessions!(
    exchange_id_finds_a_confirmed_client,
    exchange_id_refuses_a_flag_of_the_reply,
    exchange_id_updates_only_a_known_client,
    without_sequence_an_operation_stands_alone,
    a_resent_create_session_gets_the_same_session,
    create_session_keeps_its_order,
    create_session_needs_a_known_client,
    create_session_grants_what_linux_insists_on,
    sessions_of_one_client_share_its_state,
    a_session_can_destroy_itself,
    only_a_bound_connection_destroys_a_session,
    a_client_id_with_a_session_is_busy,
    a_client_id_with_an_open_is_busy,
    bind_conn_binds_the_channel_asked_for,
    bind_conn_needs_a_known_session,
    bind_conn_stands_alone,
    reclaim_complete_is_said_once,
    the_operations_of_4_0_are_not_supported,
);

async fn alone(client: &Client, op: impl Into<Op>) -> Result<Reply> {
    Reply::check(client.bare_compound([op.into()]).await?)
}

fn exchange(options: &ClientOptions, flags: u32) -> ExchangeIdArgs {
    ExchangeIdArgs {
        client: options.owner(),
        flags,
        state_protect: StateProtectArgs::None,
        implementation: None,
    }
}

/// The CREATE_SESSION that would confirm a new client ID.
async fn first_session(fixture: &Fixture) -> Result<CreateSessionArgs> {
    let options = ClientOptions::minor(fixture.client.minor());
    let reply = alone(&fixture.client, exchange(&options, 0)).await?;
    let exchanged: &ExchangeIdResult = reply.get()?;
    assert_eq!(exchanged.flags & exchange_id::CONFIRMED_R, 0);
    Ok(CreateSessionArgs {
        client_id: exchanged.client_id,
        sequence_id: exchanged.sequence_id,
        flags: 0,
        fore_channel: options.fore_channel,
        back_channel: options.fore_channel,
        callback_program: 0,
        callback_security: Vec::new(),
    })
}

fn destroy_session(client: &Client) -> DestroySessionArgs {
    DestroySessionArgs {
        session_id: client.session().unwrap().id(),
    }
}

fn bind(client: &Client, direction: ChannelDirection) -> BindConnToSessionArgs {
    BindConnToSessionArgs {
        session_id: client.session().unwrap().id(),
        direction,
        use_rdma: false,
    }
}

async fn exchange_id_finds_a_confirmed_client(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let reply = alone(&fixture.client, exchange(fixture.client.options(), 0)).await?;
    let again: &ExchangeIdResult = reply.get()?;
    assert_eq!(again.client_id, fixture.client.client_id());
    assert_ne!(again.flags & exchange_id::CONFIRMED_R, 0);
    Ok(())
}

async fn exchange_id_refuses_a_flag_of_the_reply(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    assert_eq!(
        alone(
            &fixture.client,
            exchange(fixture.client.options(), exchange_id::CONFIRMED_R)
        )
        .await
        .status(),
        Status::INVAL
    );
    Ok(())
}

async fn exchange_id_updates_only_a_known_client(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let update = exchange(
        &ClientOptions::minor(minor),
        exchange_id::UPD_CONFIRMED_REC_A,
    );
    assert_eq!(alone(&fixture.client, update).await.status(), Status::NOENT);
    Ok(())
}

async fn without_sequence_an_operation_stands_alone(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let ops = [exchange(fixture.client.options(), 0).into(), Op::PutRootFh];
    assert_eq!(
        fixture.client.bare_compound(ops).await?.status,
        Status::NOT_ONLY_OP
    );
    Ok(())
}

async fn a_resent_create_session_gets_the_same_session(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let create = first_session(&fixture).await?;
    let first = alone(&fixture.client, create.clone()).await?;
    assert_eq!(alone(&fixture.client, create).await?, first);
    Ok(())
}

async fn create_session_keeps_its_order(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let mut create = first_session(&fixture).await?;
    create.sequence_id += 1;
    assert_eq!(
        alone(&fixture.client, create).await.status(),
        Status::SEQ_MISORDERED
    );
    Ok(())
}

async fn create_session_needs_a_known_client(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let mut create = first_session(&fixture).await?;
    create.client_id = !create.client_id;
    assert_eq!(
        alone(&fixture.client, create).await.status(),
        Status::STALE_CLIENTID
    );
    Ok(())
}

async fn create_session_grants_what_linux_insists_on(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let asked = fixture.client.options().fore_channel;
    let granted = fixture
        .client
        .session()
        .unwrap()
        .create_session
        .fore_channel;
    assert!(granted.max_response_size <= asked.max_response_size);
    assert!(granted.max_operations >= asked.max_operations);
    Ok(())
}

async fn sessions_of_one_client_share_its_state(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let (_, file) = fixture.open("a", "file", Open::read()).await?;
    let second =
        Client::connect(fixture.server.address(), fixture.client.options().clone()).await?;
    alone(&fixture.client, destroy_session(&fixture.client)).await?;
    assert_eq!(fixture.client.renew().await.status(), Status::BADSESSION);
    assert_eq!(
        second
            .read(&fixture.file, file.stateid, 0, 1)
            .await
            .status(),
        Status::OK
    );
    Ok(())
}

async fn a_session_can_destroy_itself(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    fixture
        .client
        .run([destroy_session(&fixture.client).into()])
        .await?;
    assert_eq!(
        alone(&fixture.client, destroy_session(&fixture.client))
            .await
            .status(),
        Status::BADSESSION
    );
    Ok(())
}

async fn only_a_bound_connection_destroys_a_session(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let other = fixture.client.reconnect().await?;
    assert_eq!(
        alone(&other, destroy_session(&other)).await.status(),
        Status::CONN_NOT_BOUND_TO_SESSION
    );
    other.renew().await?;
    assert_eq!(
        alone(&other, destroy_session(&other)).await.status(),
        Status::OK
    );
    Ok(())
}

async fn a_client_id_with_a_session_is_busy(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let destroy = DestroyClientIdArgs {
        client_id: fixture.client.client_id(),
    };
    assert_eq!(
        alone(&fixture.client, destroy.clone()).await.status(),
        Status::CLIENTID_BUSY
    );
    fixture.client.destroy().await?;
    assert_eq!(
        alone(&fixture.client, destroy).await.status(),
        Status::STALE_CLIENTID
    );
    Ok(())
}

async fn a_client_id_with_an_open_is_busy(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    fixture.open("a", "file", Open::read()).await?;
    assert_eq!(
        fixture.client.destroy().await.status(),
        Status::CLIENTID_BUSY
    );
    Ok(())
}

async fn bind_conn_binds_the_channel_asked_for(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    for (asked, bound) in [
        (ChannelDirection::FORE, BoundDirection::Fore),
        (ChannelDirection::BACK, BoundDirection::Back),
    ] {
        let other = fixture.client.reconnect().await?;
        let reply = alone(&other, bind(&other, asked)).await?;
        assert_eq!(reply.get::<BindConnToSessionResult>()?.direction, bound);
    }
    Ok(())
}

async fn bind_conn_needs_a_known_session(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let unknown = BindConnToSessionArgs {
        session_id: [7; 16],
        ..bind(&fixture.client, ChannelDirection::FORE)
    };
    assert_eq!(
        alone(&fixture.client, unknown).await.status(),
        Status::BADSESSION
    );
    Ok(())
}

async fn bind_conn_stands_alone(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    assert_eq!(
        fixture
            .client
            .run([bind(&fixture.client, ChannelDirection::FORE).into()])
            .await
            .status(),
        Status::NOT_ONLY_OP
    );
    Ok(())
}

async fn reclaim_complete_is_said_once(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    assert_eq!(
        fixture.client.reclaim_complete().await.status(),
        Status::COMPLETE_ALREADY
    );
    Ok(())
}

async fn the_operations_of_4_0_are_not_supported(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let renew = RenewArgs {
        client_id: fixture.client.client_id(),
    };
    assert_eq!(
        fixture.client.run([renew.into()]).await.status(),
        Status::NOTSUPP
    );
    assert_eq!(
        fixture
            .on(
                &fixture.file,
                OpenConfirmArgs {
                    stateid: StateId::ANONYMOUS,
                    seqid: 0
                }
            )
            .await
            .status(),
        Status::NOTSUPP
    );
    Ok(())
}
