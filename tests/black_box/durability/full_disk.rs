//! A writer learns that the disk is full, loses nothing that was answered, and can go on later.

use std::fs::{self, File};

use bytes::Bytes;
use nfs4_client::{Open, Outcome, Result};
use nfs4_tests::{Disk, FileSystem, Setup};
use nfs4_wire::{Stability, Status};
use nix::fcntl::posix_fallocate;
use nix::sys::statvfs::statvfs;

const ROOM: u64 = 8 << 20;
const PIECE: usize = 300_000;
/// Not root, who may use the reserved blocks.
const USER: u32 = 5000;

async fn fill(file_system: FileSystem) -> Result<()> {
    let disk = Disk::new(file_system);
    let setup = Setup {
        export: disk.path().join("export"),
        ..Setup::privileged()
    };
    let server = setup.start();
    let space = statvfs(&disk.path()).unwrap();
    let ballast = space.blocks_available() * space.fragment_size() - ROOM;
    posix_fallocate(
        File::create(server.path("ballast")).unwrap(),
        0,
        ballast as i64,
    )
    .unwrap();

    let admin = server.client(2).await;
    let (client, root) = (admin.as_user(USER, USER), admin.root().await?);
    let file = client
        .open_owner("writer")
        .open(&root, "file", Open::write().create_new(0o644))
        .await?;
    let piece: Bytes = (0..PIECE).map(|_| fastrand::u8(..)).collect();
    let mut answered = Vec::new();
    let mut append = async |stable| {
        let end = answered.len() as u64;
        assert!(end < 4 * ROOM, "the disk never filled up");
        let written = client
            .write(&file.handle, file.stateid, end, piece.clone(), stable)
            .await?;
        assert_ne!(written.count, 0);
        answered.extend_from_slice(&piece[..written.count as usize]);
        Ok(written.verifier)
    };
    let verifier = append(Stability::Unstable).await?;
    let refusal: Result<_> = loop {
        match append(Stability::Unstable).await {
            Ok(_) => {}
            refusal => break refusal,
        }
    };
    assert_eq!(refusal.status(), Status::NOSPC);
    assert_eq!(client.commit(&file.handle).await?, verifier);

    admin.remove(&root, "ballast").await?;
    // XFS frees a removed file's blocks in the background.
    disk.sync();
    assert_eq!(append(Stability::FileSync).await?, verifier);
    let path = server.path("file");
    drop(server);
    disk.cut_power();
    assert!(fs::read(path).unwrap() == answered, "the contents differ");
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn ext4() -> Result<()> {
    fill(FileSystem::Ext4).await
}

#[tokio::test]
#[ignore = "needs root"]
async fn xfs() -> Result<()> {
    fill(FileSystem::Xfs).await
}
