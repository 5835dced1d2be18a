//! OPEN, in each create mode.

use std::time::{Duration, SystemTime};

use nfs4_client::{Client, Open, Outcome, Result, op};
use nfs4_tests::{Fixture, StatefulClient, in_every_minor, with_sessions};
use nfs4_wire::flags::{open_result, share_access, share_deny};
use nfs4_wire::{Attributes, Bitmap, CreateHow, OpenClaim, SetTime, Stability, Status, attr};

in_every_minor!(
    open_finds_the_file_and_offers_posix_locks,
    a_missing_file_is_noent,
    only_regular_files_open,
    undefined_share_bits_are_inval,
    open_checks_the_mode,
    unchecked_creates_with_the_mode,
    unchecked_leaves_an_existing_file_alone,
    unchecked_with_size_zero_truncates,
    a_denied_open_truncates_nothing,
    guarded_creates_once,
    one_of_many_racing_creates_wins,
    exclusive_knows_its_own_retry,
    exclusive_refuses_another_verifier,
    exclusive_names_the_times_that_hold_the_verifier,
    the_creator_of_a_read_only_file_can_write_it,
);

with_sessions!(
    exclusive_4_1_sets_the_mode,
    exclusive_4_1_cannot_set_the_times,
    a_file_opens_by_its_handle,
);

fn exclusive(verifier: &[u8; 8]) -> Open {
    Open::write().create_how(CreateHow::Exclusive(*verifier))
}

fn truncating(how: Open) -> Open {
    let empty = Attributes {
        size: Some(0),
        ..Attributes::default()
    };
    how.create_how(CreateHow::Unchecked(empty.to_fattr()))
}

async fn open_finds_the_file_and_offers_posix_locks(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let (mut owner, file) = fixture.open("a", "file", Open::read()).await?;
    assert_eq!(file.handle, fixture.file);
    assert_ne!(file.result.flags & open_result::LOCKTYPE_POSIX, 0);
    owner.close(&file).await?;
    Ok(())
}

async fn a_missing_file_is_noent(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    assert_eq!(
        fixture.open("a", "absent", Open::read()).await.status(),
        Status::NOENT
    );
    Ok(())
}

async fn only_regular_files_open(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    for how in [Open::read(), Open::write().create(0o644)] {
        let mut owner = fixture.client.open_owner(format!("{how:?}"));
        assert_eq!(
            owner.open(&fixture.root, "dir", how.clone()).await.status(),
            Status::ISDIR
        );
        assert_eq!(
            owner
                .open(&fixture.root, "link", how.clone())
                .await
                .status(),
            Status::SYMLINK
        );
        // Linux opens a FIFO by itself after this status, and fails after WRONG_TYPE.
        assert_eq!(
            owner.open(&fixture.root, "fifo", how).await.status(),
            Status::SYMLINK
        );
    }
    Ok(())
}

async fn undefined_share_bits_are_inval(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    assert_eq!(
        fixture.open("a", "file", Open::new(0)).await.status(),
        Status::INVAL
    );
    assert_eq!(
        fixture.open("b", "file", Open::new(4)).await.status(),
        Status::INVAL
    );
    assert_eq!(
        fixture
            .open("c", "file", Open::read().deny(4))
            .await
            .status(),
        Status::INVAL
    );
    Ok(())
}

async fn open_checks_the_mode(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    fixture.server.chmod("file", 0o444);
    let mut owner = fixture.client.as_user(1234, 1234).open_owner("a");
    assert_eq!(
        owner
            .open(&fixture.root, "file", Open::read())
            .await
            .status(),
        Status::OK
    );
    assert_eq!(
        owner
            .open(&fixture.root, "file", Open::write())
            .await
            .status(),
        Status::ACCESS
    );
    Ok(())
}

async fn unchecked_creates_with_the_mode(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let (_, file) = fixture
        .open("a", "new", Open::write().create(0o662))
        .await?;
    assert_eq!(fixture.mode("new"), 0o662);
    assert!(file.result.attrs_set.contains(attr::MODE));
    assert_ne!(
        file.result.change_info.before,
        file.result.change_info.after
    );
    Ok(())
}

async fn unchecked_leaves_an_existing_file_alone(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    fixture
        .open("a", "file", Open::write().create(0o600))
        .await?;
    assert_eq!(fixture.mode("file"), 0o644);
    assert_eq!(fixture.contents("file"), Fixture::TEXT);
    Ok(())
}

async fn unchecked_with_size_zero_truncates(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    fixture.open("a", "file", truncating(Open::write())).await?;
    assert_eq!(fixture.contents("file"), "");
    Ok(())
}

async fn a_denied_open_truncates_nothing(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    fixture
        .open("a", "file", Open::read().deny(share_deny::WRITE))
        .await?;
    assert_eq!(
        fixture
            .open("b", "file", truncating(Open::write()))
            .await
            .status(),
        Status::SHARE_DENIED
    );
    assert_eq!(fixture.contents("file"), Fixture::TEXT);
    Ok(())
}

async fn guarded_creates_once(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    fixture
        .open("a", "new", Open::write().create_new(0o640))
        .await?;
    assert_eq!(fixture.mode("new"), 0o640);
    for name in ["new", "link"] {
        assert_eq!(
            fixture
                .open(name, name, Open::write().create_new(0o640))
                .await
                .status(),
            Status::EXIST
        );
    }
    Ok(())
}

async fn one_of_many_racing_creates_wins(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let mut racers = tokio::task::JoinSet::new();
    for _ in 0..16 {
        let (client, root) = (fixture.client.clone(), fixture.root.clone());
        racers.spawn(async move { client.create_file(&root, "new", 0o644).await.status() });
    }
    let mut statuses = racers.join_all().await;
    statuses.retain(|&status| status != Status::EXIST);
    assert_eq!(statuses, [Status::OK]);
    Ok(())
}

async fn exclusive_knows_its_own_retry(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let (_, first) = fixture.open("a", "new", exclusive(b"\xffverifie")).await?;
    let (_, again) = fixture.open("b", "new", exclusive(b"\xffverifie")).await?;
    assert_eq!(first.handle, again.handle);
    Ok(())
}

async fn exclusive_refuses_another_verifier(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    fixture.open("a", "new", exclusive(b"verifier")).await?;
    assert_eq!(
        fixture
            .open("b", "new", exclusive(b"verifies"))
            .await
            .status(),
        Status::EXIST
    );
    assert_eq!(
        fixture
            .open("c", "file", exclusive(b"verifier"))
            .await
            .status(),
        Status::EXIST
    );
    Ok(())
}

async fn exclusive_names_the_times_that_hold_the_verifier(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let (_, file) = fixture.open("a", "new", exclusive(b"verifier")).await?;
    assert!(Bitmap::of(&[attr::TIME_ACCESS, attr::TIME_MODIFY]).is_subset(file.result.attrs_set));
    Ok(())
}

async fn exclusive_4_1_sets_the_mode(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let how = Open::write().create_how(CreateHow::Exclusive41(*b"verifier", op::mode(0o640)));
    let (_, first) = fixture.open("a", "new", how.clone()).await?;
    assert_eq!(fixture.mode("new"), 0o640);
    assert_eq!(fixture.open("a", "new", how).await?.1.handle, first.handle);
    Ok(())
}

fn has_fine_timestamps(fixture: &Fixture) -> bool {
    use nix::sys::statfs::{BTRFS_SUPER_MAGIC, EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, statfs};
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let version = release
        .split(['.', '-'])
        .take(2)
        .map(|it| it.parse::<u32>().unwrap());
    let kind = statfs(&fixture.server.path("")).unwrap().filesystem_type();
    version.ge([6u32, 13]) && [EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC].contains(&kind)
}

#[tokio::test]
async fn an_exclusive_create_that_wants_one_stateid_needs_no_setattr() -> Result<()> {
    let mut fixture = Fixture::new(2).await?;
    let root = fixture.root.clone();
    let create = async |client: &Client, verifier: &[u8; 8]| {
        let how = Open::new(share_access::WRITE | share_access::WANT_OPEN_XOR_DELEGATION);
        let how = how.create_how(CreateHow::Exclusive41(*verifier, op::mode(0o640)));
        client.open_owner("a").open(&root, "new", how).await
    };
    let creator = StatefulClient::new(fixture.client.clone()).await?;
    let before = SystemTime::now();
    let file = create(&creator.client, b"verifier").await?;
    if !has_fine_timestamps(&fixture) {
        assert!(file.result.attrs_set.contains(attr::TIME_MODIFY));
        return Ok(());
    }
    assert_eq!(file.result.attrs_set, Bitmap::of(&[attr::MODE]));
    let (made, after) = (fixture.metadata("new"), SystemTime::now());
    assert!((before - Duration::from_micros(100)..=after).contains(&made.modified().unwrap()));
    assert!((before - Duration::from_secs(1)..=after).contains(&made.accessed().unwrap()));

    assert_eq!(
        create(&creator.client, b"verifies").await.status(),
        Status::EXIST
    );
    fixture.server.restart();
    let creator = creator.reconnect(&fixture.server).await?;
    creator.client.reclaim_complete().await?;
    assert_eq!(
        create(&creator.client, b"verifier").await?.handle,
        file.handle
    );
    let other = fixture.server.client(2).await;
    assert_eq!(create(&other, b"verifier").await.status(), Status::EXIST);
    Ok(())
}

async fn exclusive_4_1_cannot_set_the_times(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let times = Attributes {
        time_modify_set: Some(SetTime::ServerTime),
        ..Attributes::default()
    };
    let how = CreateHow::Exclusive41(*b"verifier", times.to_fattr());
    assert_eq!(
        fixture
            .open("a", "new", Open::write().create_how(how))
            .await
            .status(),
        Status::INVAL
    );
    assert!(!fixture.exists("new"));
    Ok(())
}

async fn the_creator_of_a_read_only_file_can_write_it(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let user = fixture.client.as_user(1234, 1234);
    let file = user
        .open_owner("a")
        .open(&fixture.root, "new", Open::write().create_new(0o444))
        .await?;
    user.write(&file.handle, file.stateid, 0, "text", Stability::Unstable)
        .await?;
    user.commit(&file.handle).await?;
    let shorter = Attributes {
        size: Some(2),
        ..Attributes::default()
    };
    user.run([
        op::put_fh(&file.handle),
        op::setattr(file.stateid, &shorter),
    ])
    .await?;
    assert_eq!(fixture.contents("new"), "te");
    Ok(())
}

async fn a_file_opens_by_its_handle(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let file = fixture
        .client
        .open_owner("a")
        .open_claim(&fixture.file, OpenClaim::Fh, Open::write())
        .await?;
    fixture.write(&fixture.file, file.stateid).await?;
    assert_eq!(fixture.contents("file"), "x123456789");
    Ok(())
}
