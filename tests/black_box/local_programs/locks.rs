//! Clients' locks and local programs' `fcntl` locks.

use nfs4_client::{Outcome, Result};
use nfs4_tests::{LocalProgram, Party, Scene, Setup, eventually, in_every_minor};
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
    let scene = Scene::new(minor).await?;
    let mut party = Party::with_open_file(&scene.server, minor).await?;
    let local = LocalProgram::open(&scene);
    assert!(local.lock(10, 10));
    let held = party.test(0, u64::MAX).await?.unwrap();
    assert_eq!((held.offset, held.length, held.lock_type), (10, 10, Write));
    assert_eq!(party.lock(Read, 19, 1).await.status(), Status::DENIED);
    party.lock(Write, 20, u64::MAX).await?;
    local.set(libc::F_RDLCK, 10, 10);
    party.lock(Read, 10, 10).await.map(drop)
}

async fn local_programs_see_the_union_of_clients_locks(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    let mut a = Party::with_open_file(&scene.server, minor).await?;
    let mut b = Party::with_open_file(&scene.server, minor).await?;
    let local = LocalProgram::open(&scene);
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
    let scene = Scene::with(Setup::default().switch("--no-local-locks"), minor).await?;
    let mut party = Party::with_open_file(&scene.server, minor).await?;
    let local = LocalProgram::open(&scene);
    assert!(local.lock(0, 1));
    assert_eq!(party.test(0, 2).await?, None);
    party.lock(Write, 0, 2).await?;
    assert!(local.lock(1, 1));
    Ok(())
}

async fn silent_holder(minor: u32) -> Result<(Scene, Party)> {
    let scene = Scene::with(Setup::default().lease(1), minor).await?;
    let mut party = Party::with_open_file(&scene.server, minor).await?;
    party.lock(Write, 0, 1).await?;
    party.fall_silent();
    Ok((scene, party))
}

async fn a_lapsed_client_does_not_block_a_program_that_comes_later(minor: u32) -> Result<()> {
    let (scene, _party) = silent_holder(minor).await?;
    scene.server.outlast_a_lease().await;
    let local = LocalProgram::open(&scene);
    eventually("the lock", async || Ok(local.lock(0, 1))).await
}

async fn a_lapsed_client_does_not_block_a_program_that_was_there(minor: u32) -> Result<()> {
    let (scene, party) = silent_holder(minor).await?;
    let local = LocalProgram::open(&scene);
    eventually("the lock", async || Ok(local.lock(0, 1))).await?;
    assert_ne!(party.client.renew().await.status(), Status::OK);
    Ok(())
}
