//! ALLOCATE, DEALLOCATE, SEEK, READ_PLUS and IO_ADVISE.

use std::os::unix::fs::{FileExt, MetadataExt};

use nfs4_client::{Open, Outcome, Result};
use nfs4_tests::{Fixture, Setup};
use nfs4_wire::*;

const MIB: u64 = 1 << 20;
const ANYONE: StateId = StateId::ANONYMOUS;

fn allocate(stateid: StateId, offset: u64, length: u64) -> Op {
    AllocateArgs {
        stateid,
        offset,
        length,
    }
    .into()
}

fn deallocate(stateid: StateId, offset: u64, length: u64) -> Op {
    DeallocateArgs {
        stateid,
        offset,
        length,
    }
    .into()
}

/// The file has its text, a hole, a MiB of data from 1 MiB on, and a hole up to 3 MiB.
async fn sparse_fixture(setup: Setup) -> Result<Fixture> {
    let fixture = Fixture::with(setup, 2).await?;
    let file = std::fs::File::options()
        .write(true)
        .open(fixture.server.path("file"))
        .unwrap();
    file.write_all_at(&vec![7; MIB as usize], MIB).unwrap();
    file.set_len(3 * MIB).unwrap();
    Ok(fixture)
}

async fn read_plus(
    fixture: &Fixture,
    offset: u64,
    count: u32,
) -> Result<(bool, Vec<ReadPlusContent>)> {
    let reply = fixture
        .on(
            &fixture.file,
            ReadPlusArgs {
                stateid: ANYONE,
                offset,
                count,
            },
        )
        .await?;
    let result: &ReadPlusResult = reply.get()?;
    Ok((result.eof, result.contents.clone()))
}

#[tokio::test]
async fn allocate_reserves_blocks_and_deallocate_frees_them() -> Result<()> {
    let fixture = Fixture::new(2).await?;
    let change = async || {
        Result::<_>::Ok(
            fixture
                .client
                .getattr(&fixture.file, &[attr::CHANGE])
                .await?
                .change,
        )
    };
    let before = change().await?;
    fixture.on(&fixture.file, allocate(ANYONE, 0, MIB)).await?;
    assert!(fixture.metadata("file").blocks() * 512 >= MIB);
    let between = change().await?;
    fixture
        .on(&fixture.file, deallocate(ANYONE, 2, 2 * MIB))
        .await?;
    assert!(fixture.metadata("file").blocks() * 512 < MIB);
    assert_eq!(fixture.metadata("file").len(), MIB);
    assert!(fixture.contents("file").starts_with("01\0\0"));
    assert!(before < between && between < change().await?);
    Ok(())
}

#[tokio::test]
async fn changes_of_space_are_checked_as_writes_are() -> Result<()> {
    let fixture = Fixture::new(2).await?;
    let read_only = Fixture::with(Setup::default().options("ro"), 2).await?;
    let (_, open) = fixture.open("reader", "file", Open::read()).await?;
    for change in [allocate, deallocate] {
        for (file, op, status) in [
            (&fixture.file, change(open.stateid, 0, 99), Status::OPENMODE),
            (&fixture.file, change(ANYONE, 0, 0), Status::INVAL),
            (&fixture.file, change(ANYONE, u64::MAX, 2), Status::FBIG),
            (
                &fixture.file,
                change(ANYONE, 1, i64::MAX as u64),
                Status::FBIG,
            ),
            (&fixture.dir, change(ANYONE, 0, 1), Status::WRONG_TYPE),
        ] {
            assert_eq!(
                fixture.on(file, op.clone()).await.status(),
                status,
                "{op:?}"
            );
        }
        let refused = read_only.on(&read_only.file, change(ANYONE, 0, 1)).await;
        assert_eq!(refused.status(), Status::ROFS);
    }
    assert_eq!(fixture.contents("file"), Fixture::TEXT);
    Ok(())
}

#[tokio::test]
async fn seek_finds_data_holes_and_the_end() -> Result<()> {
    let fixture = sparse_fixture(Setup::default()).await?;
    let seek = async |offset, what| -> Result<_> {
        let reply = fixture
            .on(
                &fixture.file,
                SeekArgs {
                    stateid: ANYONE,
                    offset,
                    what,
                },
            )
            .await?;
        reply
            .get()
            .map(|found: &SeekResult| (found.offset, found.eof))
    };
    assert_eq!(seek(MIB / 2, ContentType::DATA).await?, (MIB, false));
    assert_eq!(seek(MIB, ContentType::HOLE).await?, (2 * MIB, false));
    // The Windows client would go on to look for a hole at the offset that it was given.
    assert_eq!(
        seek(2 * MIB, ContentType::DATA).await.status(),
        Status::NXIO
    );
    assert_eq!(seek(2 * MIB, ContentType::HOLE).await?, (2 * MIB, false));
    assert_eq!(
        seek(u64::MAX, ContentType::HOLE).await.status(),
        Status::NXIO
    );
    assert_eq!(
        seek(0, ContentType(2)).await.status(),
        Status::UNION_NOTSUPP
    );
    Ok(())
}

#[tokio::test]
async fn read_plus_sends_zeros_as_a_hole() -> Result<()> {
    use ReadPlusContent::{Data, Hole};
    let fixture = sparse_fixture(Setup::default()).await?;
    assert_eq!(
        read_plus(&fixture, 8, 3).await?,
        (false, vec![Data(8, "89\0".into())])
    );
    assert_eq!(
        read_plus(&fixture, 2 * MIB, u32::MAX).await?,
        (true, vec![Hole(2 * MIB, MIB)])
    );
    assert_eq!(read_plus(&fixture, u64::MAX, 9).await?, (true, vec![]));
    Ok(())
}

#[tokio::test]
async fn a_large_read_plus_of_a_read_only_export_has_the_data() -> Result<()> {
    let fixture = sparse_fixture(Setup::default().options("ro")).await?;
    let data = ReadPlusContent::Data(MIB + 1, vec![7; 100_001].into());
    assert!(read_plus(&fixture, MIB + 1, 100_001).await? == (false, vec![data]));
    Ok(())
}

#[tokio::test]
async fn io_advise_names_the_hint_that_it_followed() -> Result<()> {
    let fixture = Fixture::new(2).await?;
    let advise = async |offset, hint: IoHint| -> Result<_> {
        let args = IoAdviseArgs {
            stateid: ANYONE,
            offset,
            count: 5,
            hints: Bitmap::of(&[hint.0]),
        };
        Ok(fixture
            .on(&fixture.file, args)
            .await?
            .get::<IoAdviseResult>()?
            .hints)
    };
    assert_eq!(
        advise(0, IoHint::WILLNEED).await?,
        Bitmap::of(&[IoHint::WILLNEED.0])
    );
    assert_eq!(
        advise(0, IoHint::RANDOM).await?,
        Bitmap::of(&[IoHint::NORMAL.0])
    );
    assert_eq!(
        advise(u64::MAX, IoHint::DONTNEED).await.status(),
        Status::INVAL
    );
    Ok(())
}
