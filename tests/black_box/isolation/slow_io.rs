//! A flush or a read that waits for the disk holds up no write, and no read sees part of a write.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use nfs4_client::{Client, Result};
use nfs4_export::{Call, Hook};
use nfs4_tests::{in_every_minor, in_time};
use nfs4_wire::{FileHandle, Stability, StateId, WriteResult};
use tokio::sync::RwLock;
use tokio::task::JoinSet;

use crate::in_process::{CallBlocker, InProcessServer};

in_every_minor!(
    reads_and_writes_go_on_during_a_flush,
    writes_go_on_during_a_cold_read,
    a_read_waits_for_a_write_that_is_half_done,
    a_read_that_a_write_overtakes_sees_all_of_it,
    large_writes_leave_workers_for_other_requests,
);

/// A file that holds `oldold`, and that the server has not read yet.
#[derive(Clone)]
struct RemoteFile {
    client: Client,
    file: FileHandle,
}

impl RemoteFile {
    async fn on(server: &InProcessServer, minor: u32) -> Result<Self> {
        fs::write(server.path("file"), "oldold").unwrap();
        let client = server.client(minor).await;
        let file = client.lookup_path("file").await?;
        Ok(Self { client, file })
    }

    async fn read(self, offset: u64, count: u32) -> Result<String> {
        let read = self
            .client
            .read(&self.file, StateId::ANONYMOUS, offset, count);
        Ok(String::from_utf8_lossy(&in_time("READ", read).await?.data).into())
    }

    async fn write(self, text: &'static str, stable: Stability) -> Result<WriteResult> {
        let write = self
            .client
            .write(&self.file, StateId::ANONYMOUS, 0, text, stable);
        in_time("WRITE", write).await
    }

    async fn commit(self) -> Result<[u8; 8]> {
        in_time("COMMIT", self.client.commit(&self.file)).await
    }
}

async fn reads_and_writes_go_on_during_a_flush(minor: u32) -> Result<()> {
    let blocker = CallBlocker::new();
    let server = InProcessServer::start(blocker.clone());
    let remote = RemoteFile::on(&server, minor).await?;
    let written = remote.clone().write("one", Stability::Unstable).await?;
    let blocked = blocker.block_next(|call| matches!(call, Call::Flush { .. }));
    let commit = tokio::spawn(remote.clone().commit());
    let guard = blocked.await;

    remote.clone().write("two", Stability::Unstable).await?;
    assert_eq!(remote.read(0, 6).await?, "twoold");
    assert!(!commit.is_finished(), "COMMIT did not wait for its flush");
    drop(guard);
    assert_eq!(commit.await.unwrap()?, written.verifier);
    Ok(())
}

async fn writes_go_on_during_a_cold_read(minor: u32) -> Result<()> {
    let blocker = CallBlocker::new();
    let server = InProcessServer::start(blocker.clone());
    let remote = RemoteFile::on(&server, minor).await?;
    let blocked = blocker.block_next(|call| matches!(call, Call::Read { .. }));
    let read = tokio::spawn(remote.clone().read(0, 100));
    let guard = blocked.await;

    // The read has seen the old size, and must not stop there.
    remote.write("newnewnew", Stability::FileSync).await?;
    assert!(!read.is_finished());
    drop(guard);
    assert_eq!(read.await.unwrap()?, "newnewnew");
    Ok(())
}

/// Does what the kernel would have done, half-way through the held write of `newn`.
fn write_first_half(server: &InProcessServer) {
    let file = File::options().write(true).open(server.path("file"));
    file.unwrap().write_all_at(b"ne", 0).unwrap();
}

/// Reads bytes that the held write leaves alone, often enough for a READ that ignores it to end.
async fn read_beside_the_write(remote: &RemoteFile) -> Result<()> {
    for _ in 0..20 {
        assert_eq!(remote.clone().read(4, 2).await?, "ld");
    }
    Ok(())
}

async fn a_read_waits_for_a_write_that_is_half_done(minor: u32) -> Result<()> {
    let blocker = CallBlocker::new();
    let server = InProcessServer::start(blocker.clone());
    let remote = RemoteFile::on(&server, minor).await?;
    let blocked = blocker.block_next(|call| matches!(call, Call::Write { .. }));
    let write = tokio::spawn(remote.clone().write("newn", Stability::Unstable));
    let guard = blocked.await;
    write_first_half(&server);

    let read = tokio::spawn(remote.clone().read(0, 6));
    read_beside_the_write(&remote).await?;
    drop(guard);
    assert_eq!(read.await.unwrap()?, "newnld");
    write.await.unwrap().map(drop)
}

async fn a_read_that_a_write_overtakes_sees_all_of_it(minor: u32) -> Result<()> {
    let blocker = CallBlocker::new();
    let server = InProcessServer::start(blocker.clone());
    let remote = RemoteFile::on(&server, minor).await?;
    let blocked = blocker.block_next(|call| matches!(call, Call::Read { .. }));
    let read = tokio::spawn(remote.clone().read(0, 6));
    let held_read = blocked.await;
    let blocked = blocker.block_next(|call| matches!(call, Call::Write { .. }));
    let write = tokio::spawn(remote.clone().write("newn", Stability::Unstable));
    let held_write = blocked.await;
    write_first_half(&server);

    drop(held_read);
    read_beside_the_write(&remote).await?;
    drop(held_write);
    assert_eq!(read.await.unwrap()?, "newnld");
    write.await.unwrap().map(drop)
}

/// Writes wait while it is locked.
#[derive(Default)]
struct WriteGate(RwLock<()>);

impl Hook for WriteGate {
    fn before(&self, call: Call<'_>) -> io::Result<()> {
        if matches!(call, Call::Write { .. }) {
            drop(self.0.blocking_read());
        }
        Ok(())
    }
}

async fn large_writes_leave_workers_for_other_requests(minor: u32) -> Result<()> {
    const SIZE: usize = 128 << 10;
    let gate = Arc::new(WriteGate::default());
    let server = InProcessServer::start(gate.clone());
    let bystander = RemoteFile::on(&server, minor).await?;
    let root = bystander.client.lookup_path("").await?;
    let shut = gate.0.write().await;
    let mut writes = JoinSet::new();
    // Together, more writes than a file system has workers.
    for _ in 0..10 {
        let client = server.client(minor).await;
        for offset in (writes.len()..).take(8).map(|at| (at * SIZE) as u64) {
            let (client, file) = (client.clone(), bystander.file.clone());
            writes.spawn(async move {
                let (stateid, data) = (StateId::ANONYMOUS, vec![7; SIZE]);
                (client.write(&file, stateid, offset, data, Stability::Unstable)).await
            });
        }
    }
    for index in 0..20 {
        let create = (bystander.client).create_file(&root, format!("new-{index}"), 0o644);
        in_time("a create", create).await?;
    }
    assert!(writes.try_join_next().is_none());
    drop(shut);
    for written in in_time("the writes", writes.join_all()).await {
        assert_eq!(written?.count as usize, SIZE);
    }
    Ok(())
}
