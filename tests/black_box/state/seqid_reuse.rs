//! What macOS, FreeBSD, Windows and libnfs send, and Linux does not.

use std::os::unix::fs::MetadataExt;

use nfs4_client::{ClientOptions, Open, Outcome, Result, op};
use nfs4_tests::{Party, Scene, Setup, in_every_minor};
use nfs4_wire::*;

in_every_minor!(a_birth_time_is_ignored_and_the_rest_is_set);

const THEN: Time = Time {
    seconds: 1_000_000_000,
    nanoseconds: 0,
};

async fn a_birth_time_is_ignored_and_the_rest_is_set(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    let times = Attributes {
        time_create: Some(THEN),
        time_modify_set: Some(SetTime::ClientTime(THEN)),
        ..Attributes::default()
    };
    let set = scene.client.setattr(&scene.file, &times).await?;
    assert_eq!(set, Bitmap::of(&[attr::TIME_MODIFY_SET]));
    assert_eq!(scene.metadata("file").mtime(), THEN.seconds);

    let mut born = Attributes {
        time_create: Some(THEN),
        ..Attributes::default()
    };
    assert_eq!(
        scene.client.setattr(&scene.file, &born).await?,
        Bitmap::EMPTY
    );

    born.mode = Some(0o750);
    let attrs = born.to_fattr();
    let mut creates = vec![
        ("unchecked", CreateHow::Unchecked(attrs.clone())),
        ("guarded", CreateHow::Guarded(attrs.clone())),
    ];
    if minor > 0 {
        creates.push(("exclusive", CreateHow::Exclusive41([1; 8], attrs.clone())));
    }
    for (name, how) in creates {
        let (_, file) = scene
            .open(name, name, Open::write().create_how(how))
            .await?;
        assert!(!file.result.attrs_set.contains(attr::TIME_CREATE));
        assert_eq!(scene.mode(name), 0o750);
    }
    let mkdir = op::create("made", CreateKind::Directory, attrs);
    scene.on(&scene.root, mkdir).await?;
    assert_eq!(scene.mode("made"), 0o750);
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn the_names_that_macos_sends_for_root_and_nobody_are_understood() -> Result<()> {
    let scene = Scene::with(Setup::privileged(), 0).await?;
    for (user, group, id) in [("nobody", "nobody", 65534), ("root", "wheel", 0)] {
        let owners = Attributes {
            owner: Some(user.into()),
            owner_group: Some(group.into()),
            ..Attributes::default()
        };
        scene.client.setattr(&scene.file, &owners).await?;
        let file = scene.metadata("file");
        assert_eq!((file.uid(), file.gid()), (id, id));
    }
    Ok(())
}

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
