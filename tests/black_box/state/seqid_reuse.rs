//! 4.0 clients other than Linux that send an owner's seqid again, and not as a retry.

use nfs4_client::{ClientOptions, Open, Outcome, Result};
use nfs4_tests::{Party, Scene};
use nfs4_wire::*;

/// libnfs does not count an OPEN that fails.
#[tokio::test]
async fn another_open_with_the_seqid_of_a_failed_one_is_no_retry() -> Result<()> {
    let scene = Scene::new(0).await?;
    let (mut owner, _) = scene.open("a", "file", Open::read()).await?;
    let seqid = owner.seqid;
    for (directory, name, status) in [
        (&scene.root, "missing", Status::NOENT),
        (&scene.root, "dir", Status::ISDIR),
        (&scene.dir, "file", Status::NOENT),
        (&scene.root, "file", Status::OK),
        // The reply that is kept is for another file.
        (&scene.dir, "file", Status::BAD_SEQID),
    ] {
        owner.seqid = seqid;
        let opened = owner.open(directory, name, Open::read()).await;
        assert_eq!(opened.status(), status, "{name}");
    }
    Ok(())
}

/// Its caller may poll, and then only the xid differs.
#[tokio::test]
async fn a_failed_request_that_is_repeated_runs_again() -> Result<()> {
    let scene = Scene::new(0).await?;
    let libnfs = ClientOptions {
        name: "Libnfs pid:1 2".into(),
        ..ClientOptions::minor(0)
    };
    let mut poller = Party::connect(&scene.server, libnfs).await?;
    poller.open(Open::read_write()).await?;
    let owner = &mut poller.opener;
    let seqid = owner.seqid;
    let early = owner.open(&scene.root, "late", Open::read()).await;
    assert_eq!(early.status(), Status::NOENT);
    scene.server.write_file("late", "text");
    owner.seqid = seqid;
    owner.open(&scene.root, "late", Open::read()).await?;

    let mut holder = Party::with_open_file(&scene.server, 0).await?;
    holder.lock(LockType::Write, 0, 1).await?;
    let seqids = (poller.opener.seqid, poller.locker.seqid);
    let denied = poller.lock(LockType::Write, 0, 1).await;
    assert_eq!(denied.status(), Status::DENIED);
    holder.unlock(0, 1).await?;
    (poller.opener.seqid, poller.locker.seqid) = seqids;
    poller.lock(LockType::Write, 0, 1).await.map(drop)
}

/// Nor a LOCK that carries the open owner's seqid.
#[tokio::test]
async fn a_close_may_have_the_seqid_of_the_first_lock() -> Result<()> {
    let scene = Scene::new(0).await?;
    let mut party = Party::with_open_file(&scene.server, 0).await?;
    let seqid = party.opener.seqid;
    party.lock(LockType::Write, 0, 1).await?;
    party.unlock(0, 1).await?;
    party.opener.seqid = seqid;
    party.close().await?;
    party.open(Open::read()).await
}

/// macOS answers DELAY by sending the same bytes again.
#[tokio::test]
async fn an_open_that_was_delayed_runs_again_with_the_same_seqid() -> Result<()> {
    let scene = Scene::new(0).await?;
    let holder = Party::with_delegation(&scene.server, 1, Open::read()).await?;
    let (owner, _) = scene
        .open("a", "other", Open::write().create(0o644))
        .await?;
    let open = owner.open_args(OpenClaim::Null("file".into()), Open::write());
    let delayed = scene.on(&scene.root, open.clone()).await;
    assert_eq!(delayed.status(), Status::DELAY);
    holder.return_delegation().await?;
    let opened = scene.on(&scene.root, open.clone()).await?;
    assert_eq!(scene.on(&scene.root, open).await?, opened);
    Ok(())
}

/// macOS does that after it has recovered its state.
#[tokio::test]
async fn a_known_lock_owner_may_be_introduced_again() -> Result<()> {
    let scene = Scene::new(0).await?;
    let mut party = Party::with_open_file(&scene.server, 0).await?;
    party.lock(LockType::Write, 0, 1).await?;
    let seqid = party.locker.seqid;
    party.locker = party.client.lock_owner("locker");
    party.locker.seqid = seqid;
    party.lock(LockType::Write, 0, 2).await.map(drop)
}
