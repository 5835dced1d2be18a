//! Byte-range locks between clients.

use nfs4_client::{ClientOptions, Open, Outcome, Result};
use nfs4_tests::{Fixture, StatefulClient, in_every_minor, with_sessions};
use nfs4_wire::LockType::{Read, Write, WriteWait};
use nfs4_wire::callback::CbOp;
use nfs4_wire::{LockDenied, Status};

in_every_minor!(
    a_conflict_names_the_lock_and_its_owner,
    readers_share_and_cannot_upgrade,
    ranges_split_and_merge,
    owners_of_one_client_exclude_each_other,
    bad_ranges_types_and_modes_are_refused,
    an_owner_is_released_only_without_locks,
    a_lock_stateid_serves_for_io,
    a_rebooted_client_loses_its_locks,
);

with_sessions!(a_waiter_is_notified);

async fn two_clients(minor: u32) -> Result<(Fixture, StatefulClient, StatefulClient)> {
    let fixture = Fixture::new(minor).await?;
    let a = StatefulClient::with_open_file(&fixture.server, minor).await?;
    let b = StatefulClient::with_open_file(&fixture.server, minor).await?;
    Ok((fixture, a, b))
}

async fn a_conflict_names_the_lock_and_its_owner(minor: u32) -> Result<()> {
    let (_fixture, mut a, mut b) = two_clients(minor).await?;
    a.lock(Write, 10, 10).await?;
    let held = LockDenied {
        offset: 10,
        length: 10,
        lock_type: Write,
        owner: a.locker.owner.clone(),
    };
    assert_eq!(b.lock(Read, 19, 5).await.unwrap_err().denied(), Some(&held));
    assert_eq!(b.test(0, u64::MAX).await?, Some(held));
    assert_eq!(a.test(0, u64::MAX).await?, None);
    b.lock(Write, 20, u64::MAX).await?;
    a.unlock(10, 10).await?;
    b.lock(Write, 10, 10).await.map(drop)
}

async fn readers_share_and_cannot_upgrade(minor: u32) -> Result<()> {
    let (_fixture, mut a, mut b) = two_clients(minor).await?;
    a.lock(Write, 0, 10).await?;
    a.lock(Read, 0, 10).await?;
    b.lock(Read, 0, 10).await?;
    assert_eq!(a.lock(Write, 0, 10).await.status(), Status::DENIED);
    b.unlock(0, u64::MAX).await?;
    a.lock(Write, 0, 10).await.map(drop)
}

async fn ranges_split_and_merge(minor: u32) -> Result<()> {
    let (_fixture, mut a, b) = two_clients(minor).await?;
    let at = async |offset| {
        let held = b.test(offset, 1).await.unwrap();
        held.map(|held| (held.offset, held.length))
    };
    a.lock(Write, 0, 30).await?;
    a.unlock(10, 10).await?;
    assert_eq!(
        [at(9).await, at(10).await, at(20).await],
        [Some((0, 10)), None, Some((20, 10))]
    );
    a.lock(Write, 10, 10).await?;
    assert_eq!(at(10).await, Some((0, 30)));
    Ok(())
}

async fn owners_of_one_client_exclude_each_other(minor: u32) -> Result<()> {
    let (_fixture, mut a, _) = two_clients(minor).await?;
    a.lock(Write, 0, 1).await?;
    a.locker = a.client.lock_owner("another");
    assert_eq!(a.lock(Write, 0, 1).await.status(), Status::DENIED);
    a.lock(Write, 1, 1).await.map(drop)
}

async fn bad_ranges_types_and_modes_are_refused(minor: u32) -> Result<()> {
    let (fixture, mut a, mut b) = two_clients(minor).await?;
    assert_eq!(a.lock(Write, 0, 0).await.status(), Status::INVAL);
    assert_eq!(a.lock(Write, 5, u64::MAX - 1).await.status(), Status::INVAL);
    let tested = a.locker.test(&fixture.dir, Write, 0, 1).await;
    assert_eq!(tested.status(), Status::ISDIR);
    b.close().await?;
    b.open(Open::read()).await?;
    assert_eq!(b.lock(Write, 0, 1).await.status(), Status::OPENMODE);
    b.lock(Read, 0, 1).await.map(drop)
}

async fn an_owner_is_released_only_without_locks(minor: u32) -> Result<()> {
    let (fixture, mut a, _) = two_clients(minor).await?;
    a.lock(Write, 0, 1).await?;
    assert_eq!(a.locker.release().await.status(), Status::LOCKS_HELD);
    let stateid = a.unlock(0, 1).await?;
    a.locker.release().await?;
    let read = a.client.read(&fixture.file, stateid, 0, 1).await;
    assert_eq!(read.status(), Status::BAD_STATEID);
    a.close().await
}

async fn a_lock_stateid_serves_for_io(minor: u32) -> Result<()> {
    let (fixture, mut a, _) = two_clients(minor).await?;
    let first = a.lock(Write, 0, 1).await?;
    let second = a.lock(Write, 5, 1).await?;
    assert_eq!((second.other, second.seqid), (first.other, first.seqid + 1));
    let read = a.client.read(&fixture.file, second, 0, 100).await?;
    assert_eq!(read.data, Fixture::TEXT);
    let read = a.client.read(&fixture.file, first, 0, 1).await;
    assert_eq!(read.status(), Status::OLD_STATEID);
    Ok(())
}

async fn a_rebooted_client_loses_its_locks(minor: u32) -> Result<()> {
    let (fixture, mut a, mut b) = two_clients(minor).await?;
    a.lock(Write, 0, 1).await?;
    a.stop_renewing();
    StatefulClient::connect(&fixture.server, a.client.options().clone().rebooted()).await?;
    b.lock(Write, 0, 1).await.map(drop)
}

async fn a_waiter_is_notified(minor: u32) -> Result<()> {
    let (fixture, mut a, mut latecomer) = two_clients(minor).await?;
    let options = ClientOptions::minor(minor).with_callbacks();
    let mut waiter = StatefulClient::connect(&fixture.server, options).await?;
    waiter.open(Open::read_write()).await?;
    a.lock(Write, 0, 1).await?;
    assert_eq!(waiter.lock(WriteWait, 0, 1).await.status(), Status::DENIED);
    a.unlock(0, 1).await?;

    let callback = waiter.callback().await;
    let Some(CbOp::NotifyLock(notice)) = callback.op() else {
        panic!("expected CB_NOTIFY_LOCK, not {callback:?}");
    };
    assert_eq!(notice.handle, fixture.file);
    assert_eq!(notice.owner, waiter.locker.owner);
    waiter.lock(WriteWait, 0, 1).await?;
    assert_eq!(latecomer.lock(Write, 0, 1).await.status(), Status::DENIED);
    Ok(())
}
