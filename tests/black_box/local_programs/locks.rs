//! Clients' locks and local programs' `fcntl` locks.

use nfs4_client::{Outcome, Result};
use nfs4_tests::{Fixture, LocalProgram, Setup, StatefulClient, eventually, in_every_minor};
use nfs4_wire::LockType::{Read, Write};
use nfs4_wire::Status;
use nix::libc;

in_every_minor!(
    a_local_lock_is_in_a_client_s_way,
    local_programs_see_the_union_of_clients_locks,
    the_mirror_can_be_switched_off,
    a_lapsed_client_does_not_block_a_program_that_comes_later,
    a_lapsed_client_does_not_block_a_program_that_was_there,
);

async fn a_local_lock_is_in_a_client_s_way(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let mut stateful = StatefulClient::with_open_file(&fixture.server, minor).await?;
    let local = LocalProgram::open(&fixture);
    assert!(local.lock(10, 10));
    let held = stateful.test(0, u64::MAX).await?.unwrap();
    assert_eq!((held.offset, held.length, held.lock_type), (10, 10, Write));
    assert_eq!(stateful.lock(Read, 19, 1).await.status(), Status::DENIED);
    stateful.lock(Write, 20, u64::MAX).await?;
    local.set(libc::F_RDLCK, 10, 10);
    stateful.lock(Read, 10, 10).await.map(drop)
}

async fn local_programs_see_the_union_of_clients_locks(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let mut a = StatefulClient::with_open_file(&fixture.server, minor).await?;
    let mut b = StatefulClient::with_open_file(&fixture.server, minor).await?;
    let local = LocalProgram::open(&fixture);
    a.lock(Read, 0, 20).await?;
    b.lock(Read, 10, 20).await?;
    assert!(!local.lock(0, 1));
    a.unlock(0, 20).await?;
    assert!(local.lock(0, 10));
    assert!(!local.lock(10, 1));
    b.unlock(0, u64::MAX).await?;
    assert!(local.lock(0, 0));
    Ok(())
}

async fn the_mirror_can_be_switched_off(minor: u32) -> Result<()> {
    let fixture = Fixture::with(Setup::default().switch("--no-local-locks"), minor).await?;
    let mut stateful = StatefulClient::with_open_file(&fixture.server, minor).await?;
    let local = LocalProgram::open(&fixture);
    assert!(local.lock(0, 1));
    assert_eq!(stateful.test(0, 2).await?, None);
    stateful.lock(Write, 0, 2).await?;
    assert!(local.lock(1, 1));
    Ok(())
}

async fn silent_holder(minor: u32) -> Result<(Fixture, StatefulClient)> {
    let fixture = Fixture::with(Setup::default().lease(1), minor).await?;
    let mut stateful = StatefulClient::with_open_file(&fixture.server, minor).await?;
    stateful.lock(Write, 0, 1).await?;
    stateful.stop_renewing();
    Ok((fixture, stateful))
}

async fn a_lapsed_client_does_not_block_a_program_that_comes_later(minor: u32) -> Result<()> {
    let (fixture, _stateful) = silent_holder(minor).await?;
    fixture.server.wait_for_lease_expiry().await;
    let local = LocalProgram::open(&fixture);
    eventually("the lock", async || Ok(local.lock(0, 1))).await
}

async fn a_lapsed_client_does_not_block_a_program_that_was_there(minor: u32) -> Result<()> {
    let (fixture, stateful) = silent_holder(minor).await?;
    let local = LocalProgram::open(&fixture);
    eventually("the lock", async || Ok(local.lock(0, 1))).await?;
    assert_ne!(stateful.client.renew().await.status(), Status::OK);
    Ok(())
}
