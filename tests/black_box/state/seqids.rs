//! OPEN_CONFIRM and owners' seqids, which order 4.0 requests in place of sessions.

use nfs4_client::{Open, Outcome, Result};
use nfs4_tests::Fixture;
use nfs4_wire::flags::{open_result, share_deny};
use nfs4_wire::{CloseArgs, Op, OpenClaim, OpenConfirmArgs, Status};

fn claim(name: &'static str) -> OpenClaim {
    OpenClaim::Null(name.into())
}

#[tokio::test]
async fn only_an_owner_s_first_open_needs_confirming() -> Result<()> {
    let fixture = Fixture::new(0).await?;
    let (mut owner, first) = fixture.open("a", "file", Open::read()).await?;
    let second = owner
        .open(&fixture.root, "new", Open::write().create(0o644))
        .await?;
    assert_ne!(first.result.flags & open_result::CONFIRM, 0);
    assert_eq!(first.stateid.seqid, first.result.stateid.seqid + 1);
    assert_eq!(second.result.flags & open_result::CONFIRM, 0);
    Ok(())
}

#[tokio::test]
async fn an_unconfirmed_open_is_of_no_use() -> Result<()> {
    let fixture = Fixture::new(0).await?;
    let mut owner = fixture.client.open_owner("a");
    let mut file = owner
        .open_unconfirmed(&fixture.root, claim("file"), Open::write())
        .await?;
    assert_eq!(
        fixture.write(&fixture.file, file.stateid).await.status(),
        Status::BAD_STATEID
    );
    owner.confirm(&mut file).await?;
    assert_eq!(
        fixture.write(&fixture.file, file.stateid).await.status(),
        Status::OK
    );
    Ok(())
}

#[tokio::test]
async fn an_open_is_confirmed_once() -> Result<()> {
    let fixture = Fixture::new(0).await?;
    let (mut owner, mut file) = fixture.open("a", "file", Open::read()).await?;
    assert_eq!(owner.confirm(&mut file).await.status(), Status::BAD_STATEID);
    Ok(())
}

#[tokio::test]
async fn a_new_open_replaces_an_unconfirmed_one() -> Result<()> {
    let fixture = Fixture::new(0).await?;
    let mut owner = fixture.client.open_owner("a");
    owner
        .open_unconfirmed(
            &fixture.root,
            claim("file"),
            Open::read().deny(share_deny::WRITE),
        )
        .await?;
    owner.seqid = 77;
    owner.open(&fixture.root, "file", Open::read()).await?;
    assert_eq!(
        fixture.open("b", "file", Open::write()).await.status(),
        Status::OK
    );
    Ok(())
}

#[tokio::test]
async fn a_resent_open_gets_the_same_reply_and_handle() -> Result<()> {
    let fixture = Fixture::new(0).await?;
    let (owner, _) = fixture.open("a", "file", Open::read()).await?;
    let open = owner.open_args(claim("new"), Open::write().create_new(0o644));
    let ops = [Op::PutRootFh, open.into(), Op::GetFh];
    let first = fixture.client.run(&ops).await?;
    assert_eq!(fixture.client.reconnect().await?.run(&ops).await?, first);
    Ok(())
}

#[tokio::test]
async fn a_resent_failure_fails_again() -> Result<()> {
    let fixture = Fixture::new(0).await?;
    let (owner, _) = fixture.open("a", "file", Open::read()).await?;
    let open = owner.open_args(claim("late"), Open::read());
    assert_eq!(
        fixture.on(&fixture.root, open.clone()).await.status(),
        Status::NOENT
    );
    fixture.server.write_file("late", "");
    assert_eq!(
        fixture.on(&fixture.root, open).await.status(),
        Status::NOENT
    );
    Ok(())
}

#[tokio::test]
async fn a_resent_confirm_gets_the_same_reply() -> Result<()> {
    let fixture = Fixture::new(0).await?;
    let mut owner = fixture.client.open_owner("a");
    let file = owner
        .open_unconfirmed(&fixture.root, claim("file"), Open::read())
        .await?;
    let confirm = OpenConfirmArgs {
        stateid: file.stateid,
        seqid: owner.seqid,
    };
    let first = fixture.on(&fixture.file, confirm.clone()).await?;
    assert_eq!(fixture.on(&fixture.file, confirm).await?, first);
    Ok(())
}

#[tokio::test]
async fn a_resent_close_gets_the_same_reply() -> Result<()> {
    let fixture = Fixture::new(0).await?;
    let (owner, file) = fixture.open("a", "file", Open::read()).await?;
    let close = CloseArgs {
        seqid: owner.seqid,
        stateid: file.stateid,
    };
    let first = fixture.on(&fixture.file, close.clone()).await?;
    assert_eq!(fixture.on(&fixture.file, close).await?, first);
    Ok(())
}

#[tokio::test]
async fn a_seqid_out_of_order_is_refused_and_not_counted() -> Result<()> {
    let fixture = Fixture::new(0).await?;
    let (mut owner, file) = fixture.open("a", "file", Open::read()).await?;
    for seqid in [owner.seqid + 1, owner.seqid - 2] {
        assert_eq!(
            fixture
                .on(
                    &fixture.file,
                    CloseArgs {
                        seqid,
                        stateid: file.stateid
                    }
                )
                .await
                .status(),
            Status::BAD_SEQID
        );
    }
    assert_eq!(owner.close(&file).await.status(), Status::OK);
    Ok(())
}

#[tokio::test]
async fn a_failed_open_uses_up_its_seqid() -> Result<()> {
    let fixture = Fixture::new(0).await?;
    let (mut owner, file) = fixture.open("a", "file", Open::read()).await?;
    assert_eq!(
        owner
            .open(&fixture.root, "absent", Open::read())
            .await
            .status(),
        Status::NOENT
    );
    assert_eq!(owner.close(&file).await.status(), Status::OK);
    Ok(())
}

/// RFC 7530 section 9.1.7.
#[tokio::test]
async fn a_confirm_on_a_directory_uses_up_its_seqid() -> Result<()> {
    let fixture = Fixture::new(0).await?;
    let (mut owner, file) = fixture.open("a", "file", Open::read()).await?;
    let confirm = OpenConfirmArgs {
        stateid: file.stateid,
        seqid: owner.seqid,
    };
    assert_eq!(
        fixture.on(&fixture.dir, confirm).await.status(),
        Status::ISDIR
    );
    owner.seqid += 1;
    owner.close(&file).await
}
