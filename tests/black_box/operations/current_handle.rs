//! The current and the saved file handle: PUTPUBFH, SAVEFH and RESTOREFH.

use nfs4_client::{Outcome, Result, op};
use nfs4_tests::{Fixture, in_every_minor};
use nfs4_wire::{Op, StateId, Status, attr};

in_every_minor!(
    the_public_handle_is_the_root,
    restorefh_brings_back_the_saved_handle,
    restorefh_needs_a_saved_handle,
    operations_need_a_current_handle,
);

async fn the_public_handle_is_the_root(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    assert_eq!(
        fixture
            .client
            .run([Op::PutPubFh, Op::GetFh])
            .await?
            .handle()?,
        fixture.root
    );
    Ok(())
}

async fn restorefh_brings_back_the_saved_handle(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let ops = [
        op::put_fh(&fixture.file),
        Op::SaveFh,
        Op::PutRootFh,
        Op::RestoreFh,
        Op::GetFh,
    ];
    assert_eq!(fixture.client.run(ops).await?.handle()?, fixture.file);
    Ok(())
}

async fn restorefh_needs_a_saved_handle(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let expected = fixture.by_minor(Status::RESTOREFH, Status::NOFILEHANDLE);
    assert_eq!(
        fixture.on(&fixture.root, Op::RestoreFh).await.status(),
        expected
    );
    Ok(())
}

async fn operations_need_a_current_handle(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    for op in [
        Op::GetFh,
        Op::SaveFh,
        Op::LookupP,
        Op::ReadLink,
        op::lookup("file"),
        op::remove("file"),
        op::getattr(&[attr::SIZE]),
        op::read(StateId::ANONYMOUS, 0, 1),
        op::commit(),
    ] {
        assert_eq!(
            fixture.client.run([op.clone()]).await.status(),
            Status::NOFILEHANDLE,
            "{op:?}"
        );
    }
    Ok(())
}
