//! READ, WRITE and COMMIT.

use nfs4_client::{Open, Outcome, Result, op};
use nfs4_tests::{Fixture, Setup, in_every_minor};
use nfs4_wire::{Attributes, ReadResult, Stability, StateId, Status, attr};

in_every_minor!(
    read_reports_the_end_of_the_file,
    a_write_is_as_stable_as_was_asked,
    a_write_beyond_4_gib_leaves_a_hole,
    the_largest_payload_goes_both_ways,
    an_empty_write_extends_nothing,
    a_write_past_the_largest_offset_is_refused,
    only_regular_files_hold_data,
    a_read_only_open_cannot_write,
    a_removed_file_works_until_it_is_closed,
    #[ignore = "needs root"]
    a_cached_descriptor_grants_nothing_to_another_user,
);

async fn read_reports_the_end_of_the_file(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    for (offset, count, data, eof) in [
        (0, 4, "0123", false),
        (6, 4, "6789", true),
        (8, 99, "89", true),
        (10, 1, "", true),
        (0, 0, "", false),
        (u64::MAX, 9, "", true),
    ] {
        let read = fixture
            .client
            .read(&fixture.file, StateId::ANONYMOUS, offset, count)
            .await?;
        assert_eq!(
            read,
            ReadResult {
                eof,
                data: data.into()
            },
            "{count} at {offset}"
        );
    }
    Ok(())
}

async fn a_write_is_as_stable_as_was_asked(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    for (offset, stable) in (0..).zip([
        Stability::Unstable,
        Stability::DataSync,
        Stability::FileSync,
    ]) {
        let written = fixture
            .client
            .write(&fixture.file, StateId::ANONYMOUS, offset, "x", stable)
            .await?;
        assert!(
            written.count == 1 && written.committed >= stable,
            "{written:?}"
        );
        assert_eq!(
            fixture.client.commit(&fixture.file).await?,
            written.verifier
        );
    }
    assert_eq!(fixture.contents("file"), "xxx3456789");
    Ok(())
}

async fn a_write_beyond_4_gib_leaves_a_hole(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let offset = 5 << 30;
    fixture
        .client
        .write(
            &fixture.file,
            StateId::ANONYMOUS,
            offset,
            "end",
            Stability::Unstable,
        )
        .await?;
    assert_eq!(
        fixture
            .client
            .read(&fixture.file, StateId::ANONYMOUS, offset - 2, 99)
            .await?
            .data,
        "\0\0end"
    );
    Ok(())
}

async fn the_largest_payload_goes_both_ways(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let limits = fixture
        .client
        .getattr(&fixture.file, &[attr::MAXREAD, attr::MAXWRITE])
        .await?;
    let count = limits.maxread.min(limits.maxwrite).unwrap() as u32;
    let mut data = vec![0; count as usize];
    fastrand::Rng::with_seed(1).fill(&mut data);
    assert_eq!(
        fixture
            .client
            .write(
                &fixture.file,
                StateId::ANONYMOUS,
                0,
                data.clone(),
                Stability::Unstable
            )
            .await?
            .count,
        count
    );
    assert!(
        fixture
            .client
            .read(&fixture.file, StateId::ANONYMOUS, 0, count)
            .await?
            .data
            == data
    );
    Ok(())
}

async fn an_empty_write_extends_nothing(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    assert_eq!(
        fixture
            .client
            .write(
                &fixture.file,
                StateId::ANONYMOUS,
                99,
                "",
                Stability::FileSync
            )
            .await?
            .count,
        0
    );
    assert_eq!(fixture.contents("file"), Fixture::TEXT);
    Ok(())
}

async fn a_write_past_the_largest_offset_is_refused(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let status = fixture
        .client
        .write(
            &fixture.file,
            StateId::ANONYMOUS,
            u64::MAX - 1,
            "data",
            Stability::Unstable,
        )
        .await
        .status();
    assert!([Status::FBIG, Status::INVAL].contains(&status), "{status}");
    assert_eq!(fixture.contents("file"), Fixture::TEXT);
    Ok(())
}

async fn only_regular_files_hold_data(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    for (file, expected) in [
        (&fixture.dir, Status::ISDIR),
        (
            &fixture.link,
            fixture.by_minor(Status::INVAL, Status::SYMLINK),
        ),
        (
            &fixture.fifo,
            fixture.by_minor(Status::INVAL, Status::WRONG_TYPE),
        ),
    ] {
        assert_eq!(
            fixture
                .client
                .read(file, StateId::ANONYMOUS, 0, 1)
                .await
                .status(),
            expected
        );
        assert_eq!(
            fixture.write(file, StateId::ANONYMOUS).await.status(),
            expected
        );
        assert_eq!(fixture.client.commit(file).await.status(), expected);
    }
    Ok(())
}

async fn a_read_only_open_cannot_write(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let (_, file) = fixture.open("a", "file", Open::read()).await?;
    assert_eq!(
        fixture.write(&fixture.file, file.stateid).await.status(),
        Status::OPENMODE
    );
    let empty = Attributes {
        size: Some(0),
        ..Attributes::default()
    };
    assert_eq!(
        fixture
            .on(&fixture.file, op::setattr(file.stateid, &empty))
            .await
            .status(),
        Status::OPENMODE
    );
    Ok(())
}

async fn a_cached_descriptor_grants_nothing_to_another_user(minor: u32) -> Result<()> {
    let fixture = Fixture::with(Setup::privileged(), minor).await?;
    fixture.server.chmod("file", 0o600);
    fixture.write(&fixture.file, StateId::ANONYMOUS).await?;
    let user = fixture.client.as_user(1234, 1234);
    assert_eq!(
        user.read(&fixture.file, StateId::ANONYMOUS, 0, 1)
            .await
            .status(),
        Status::ACCESS
    );
    assert_eq!(
        user.write(
            &fixture.file,
            StateId::ANONYMOUS,
            0,
            "y",
            Stability::Unstable
        )
        .await
        .status(),
        Status::ACCESS
    );
    Ok(())
}

async fn a_removed_file_works_until_it_is_closed(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let (mut owner, file) = fixture.open("a", "file", Open::read_write()).await?;
    fixture
        .server
        .client(minor)
        .await
        .remove(&fixture.root, "file")
        .await?;
    fixture.write(&fixture.file, file.stateid).await?;
    assert_eq!(
        fixture
            .client
            .read(&fixture.file, file.stateid, 0, 3)
            .await?
            .data,
        "x12"
    );
    owner.close(&file).await?;
    Ok(())
}
