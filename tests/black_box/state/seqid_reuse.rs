//! 4.0 clients other than Linux that send an owner's seqid again, and not as a retry.

use nfs4_client::{ClientOptions, Open, Outcome, Result};
use nfs4_tests::{Fixture, StatefulClient};
use nfs4_wire::*;

/// libnfs does not count an OPEN that fails.
#[tokio::test]
async fn another_open_with_the_seqid_of_a_failed_one_is_no_retry() -> Result<()> {
    let fixture = Fixture::new(0).await?;
    let (mut owner, _) = fixture.open("a", "file", Open::read()).await?;
    let seqid = owner.seqid;
    for (directory, name, status) in [
        (&fixture.root, "missing", Status::NOENT),
        (&fixture.root, "dir", Status::ISDIR),
        (&fixture.dir, "file", Status::NOENT),
        (&fixture.root, "file", Status::OK),
        // The reply that is kept is for another file.
        (&fixture.dir, "file", Status::BAD_SEQID),
    ] {
        owner.seqid = seqid;
        let opened = owner.open(directory, name, Open::read()).await;
        assert_eq!(opened.status(), status, "{name}");
    }
    Ok(())
}

/// A program that uses libnfs may poll, and then only the xid differs.
#[tokio::test]
async fn a_failed_request_that_is_repeated_runs_again() -> Result<()> {
    let fixture = Fixture::new(0).await?;
    let libnfs = ClientOptions {
        name: "Libnfs pid:1 2".into(),
        ..ClientOptions::minor(0)
    };
    let mut poller = StatefulClient::connect(&fixture.server, libnfs).await?;
    poller.open(Open::read_write()).await?;
    let owner = &mut poller.opener;
    let seqid = owner.seqid;
    let early = owner.open(&fixture.root, "late", Open::read()).await;
    assert_eq!(early.status(), Status::NOENT);
    fixture.server.write_file("late", "text");
    owner.seqid = seqid;
    owner.open(&fixture.root, "late", Open::read()).await?;

    let mut holder = StatefulClient::with_open_file(&fixture.server, 0).await?;
    holder.lock(LockType::Write, 0, 1).await?;
    let seqids = (poller.opener.seqid, poller.locker.seqid);
    let denied = poller.lock(LockType::Write, 0, 1).await;
    assert_eq!(denied.status(), Status::DENIED);
    holder.unlock(0, 1).await?;
    (poller.opener.seqid, poller.locker.seqid) = seqids;
    poller.lock(LockType::Write, 0, 1).await.map(drop)
}

/// libnfs does not count a LOCK that carries the open owner's seqid.
#[tokio::test]
async fn a_close_may_have_the_seqid_of_the_first_lock() -> Result<()> {
    let fixture = Fixture::new(0).await?;
    let mut stateful = StatefulClient::with_open_file(&fixture.server, 0).await?;
    let seqid = stateful.opener.seqid;
    stateful.lock(LockType::Write, 0, 1).await?;
    stateful.unlock(0, 1).await?;
    stateful.opener.seqid = seqid;
    stateful.close().await?;
    stateful.open(Open::read()).await
}

/// macOS answers DELAY by sending the same bytes again.
#[tokio::test]
async fn an_open_that_was_delayed_runs_again_with_the_same_seqid() -> Result<()> {
    let fixture = Fixture::new(0).await?;
    let holder = StatefulClient::with_delegation(&fixture.server, 1, Open::read()).await?;
    let (owner, _) = fixture
        .open("a", "other", Open::write().create(0o644))
        .await?;
    let open = owner.open_args(OpenClaim::Null("file".into()), Open::write());
    let delayed = fixture.on(&fixture.root, open.clone()).await;
    assert_eq!(delayed.status(), Status::DELAY);
    holder.return_delegation().await?;
    let opened = fixture.on(&fixture.root, open.clone()).await?;
    assert_eq!(fixture.on(&fixture.root, open).await?, opened);
    Ok(())
}

/// macOS sends a known lock owner as new after it has recovered its state.
#[tokio::test]
async fn a_known_lock_owner_may_be_introduced_again() -> Result<()> {
    let fixture = Fixture::new(0).await?;
    let mut stateful = StatefulClient::with_open_file(&fixture.server, 0).await?;
    stateful.lock(LockType::Write, 0, 1).await?;
    let seqid = stateful.locker.seqid;
    stateful.locker = stateful.client.lock_owner("locker");
    stateful.locker.seqid = seqid;
    stateful.lock(LockType::Write, 0, 2).await.map(drop)
}
