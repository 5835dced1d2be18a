//! Which stateids an operation accepts, the current stateid, and TEST_STATEID.

use nfs4_client::{Client, ClientOptions, Open, Outcome, Result, op};
use nfs4_tests::{Fixture, in_every_minor, with_sessions};
use nfs4_wire::flags::share_access;
use nfs4_wire::{
    CloseArgs, Op, OpenClaim, Stability, StateId, Status, TestStateIdArgs, TestStateIdResult,
};

in_every_minor!(
    a_stateid_is_for_one_file,
    a_closed_stateid_is_bad,
    a_stateid_from_the_future_is_bad,
);

with_sessions!(
    only_close_minds_the_seqid_of_the_current_stateid,
    a_stateid_is_for_one_client,
    one_compound_opens_writes_and_closes,
    seqid_zero_means_the_latest,
    test_stateid_judges_each_one,
);

/// RFC 8881 section 8.2.3.
async fn only_close_minds_the_seqid_of_the_current_stateid(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let open = || {
        Op::from(
            fixture
                .client
                .open_owner("a")
                .open_args(OpenClaim::Fh, Open::read()),
        )
    };
    let superseded = [
        op::put_fh(&fixture.file),
        open(),
        Op::SaveFh,
        open(),
        Op::RestoreFh,
    ];
    let close = CloseArgs {
        seqid: 0,
        stateid: StateId::CURRENT,
    };
    for (last, expected) in [
        (op::read(StateId::CURRENT, 0, 1), Status::OK),
        (close.into(), Status::OLD_STATEID),
    ] {
        let ops = [&superseded[..], &[last]].concat();
        assert_eq!(fixture.client.run(ops).await.status(), expected);
    }
    Ok(())
}

/// RFC 8881 section 8.2.3, and RFC 9754, whose OPEN may answer with the anonymous stateid.
#[tokio::test]
async fn a_special_stateid_is_never_the_current_one() -> Result<()> {
    let fixture = Fixture::new(2).await?;
    let options = ClientOptions::minor(2).with_callbacks();
    let client = Client::connect(fixture.server.address(), options).await?;
    let how = Open::new(share_access::READ | share_access::WANT_OPEN_XOR_DELEGATION);
    let open = client.open_owner("a").open_args(OpenClaim::Fh, how);
    let ops = [
        op::put_fh(&fixture.file),
        open.into(),
        op::read(StateId::CURRENT, 0, 1),
    ];
    assert_eq!(client.run(ops).await.status(), Status::BAD_STATEID);
    Ok(())
}

async fn a_stateid_is_for_one_file(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let (_, other) = fixture
        .open("a", "other", Open::write().create(0o644))
        .await?;
    assert_eq!(
        fixture.write(&fixture.file, other.stateid).await.status(),
        Status::BAD_STATEID
    );
    Ok(())
}

async fn a_closed_stateid_is_bad(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let (mut owner, file) = fixture.open("a", "file", Open::write()).await?;
    owner.close(&file).await?;
    assert_eq!(
        fixture.write(&fixture.file, file.stateid).await.status(),
        Status::BAD_STATEID
    );
    Ok(())
}

async fn a_stateid_from_the_future_is_bad(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let (_, mut file) = fixture.open("a", "file", Open::write()).await?;
    file.stateid.seqid += 1;
    assert_eq!(
        fixture.write(&fixture.file, file.stateid).await.status(),
        Status::BAD_STATEID
    );
    Ok(())
}

async fn a_stateid_is_for_one_client(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let (_, file) = fixture.open("a", "file", Open::read()).await?;
    let stranger = fixture.server.client(minor).await;
    assert_eq!(
        stranger
            .read(&fixture.file, file.stateid, 0, 1)
            .await
            .status(),
        Status::BAD_STATEID
    );
    Ok(())
}

async fn one_compound_opens_writes_and_closes(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let how = Open::write().create_new(0o644);
    let open = fixture
        .client
        .open_owner("a")
        .open_args(OpenClaim::Null("new".into()), how);
    let close = CloseArgs {
        seqid: 0,
        stateid: StateId::CURRENT,
    };
    let write = op::write(StateId::CURRENT, 0, "text", Stability::FileSync);
    fixture
        .client
        .run([Op::PutRootFh, open.into(), write, close.into()])
        .await?;
    assert_eq!(fixture.contents("new"), "text");
    assert_eq!(
        fixture
            .write(&fixture.file, StateId::CURRENT)
            .await
            .status(),
        Status::BAD_STATEID
    );
    Ok(())
}

async fn seqid_zero_means_the_latest(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let (mut owner, first) = fixture.open("a", "file", Open::read()).await?;
    owner.open(&fixture.root, "file", Open::write()).await?;
    assert_eq!(
        fixture
            .write(
                &fixture.file,
                StateId {
                    seqid: 0,
                    ..first.stateid
                }
            )
            .await
            .status(),
        Status::OK
    );
    Ok(())
}

async fn test_stateid_judges_each_one(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let (_, open) = fixture.open("a", "file", Open::read()).await?;
    let (mut owner, closed) = fixture.open("b", "file", Open::read()).await?;
    owner.close(&closed).await?;
    let stateids = vec![open.stateid, closed.stateid];
    let reply = fixture
        .client
        .run([TestStateIdArgs { stateids }.into()])
        .await?;
    assert_eq!(
        reply.get::<TestStateIdResult>()?.statuses,
        [Status::OK, Status::BAD_STATEID]
    );
    Ok(())
}
