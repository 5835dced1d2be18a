//! Above the limit on unwritten data a WRITE waits, and other requests do not.

use std::fs::{self, File};
use std::sync::Arc;
use std::time::Duration;

use nfs4_client::{Client, Open, Outcome, Result};
use nfs4_export::{Call, InodeKey, Watermarks};
use nfs4_server::{Entering, IoGate, IoOperation};
use nfs4_tests::{POLL, in_every_minor, in_time};
use nfs4_wire::flags::share_deny;
use nfs4_wire::{Stability, StateId, Status, WriteResult, attr};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;

use crate::in_process::{CallBlocker, InProcessServer};

in_every_minor!(
    a_writer_waits_while_all_other_work_goes_on,
    a_wait_ends_when_the_connection_closes,
    a_wait_ends_when_the_server_stops,
    a_waiting_writer_keeps_its_lease,
);

const HIGH: u64 = 64 << 10;
const LONG_LEASE: Duration = Duration::from_secs(90);

/// Counts the WRITEs that have begun to wait, and those that have ended.
struct WriteCounter {
    waiting: Semaphore,
    ended: Arc<Semaphore>,
}

struct CountOnDrop(Arc<Semaphore>);

impl Drop for CountOnDrop {
    fn drop(&mut self) {
        self.0.add_permits(1);
    }
}

impl IoGate for WriteCounter {
    fn enter(&self, operation: IoOperation, _: InodeKey) -> Entering<'_> {
        let guard = (operation == IoOperation::Write).then(|| CountOnDrop(self.ended.clone()));
        Box::pin(async { Box::new(guard) as Box<dyn Send> })
    }

    fn rejects_when_congested(&self) -> bool {
        self.waiting.add_permits(1);
        false
    }
}

/// Writeback is held up, and `client`, who denies others writing, waits to append one byte.
struct Congested {
    // Dropped first, because the server waits for its syncs.
    writeback: Box<dyn Send>,
    server: InProcessServer,
    counter: Arc<WriteCounter>,
    client: Client,
    write: JoinHandle<Result<WriteResult>>,
    local: File,
}

impl Congested {
    async fn new(minor: u32, lease: Duration) -> Result<Self> {
        let blocker = CallBlocker::new();
        let counter = Arc::new(WriteCounter {
            waiting: Semaphore::new(0),
            ended: Arc::new(Semaphore::new(0)),
        });
        let server = InProcessServer::start_with(blocker.clone(), |config| {
            config.lease = lease;
            config.watermarks = Watermarks {
                high: HIGH,
                low: HIGH / 2,
            };
            config.instruments.io_gate = Some(counter.clone());
        });
        fs::write(server.path("file"), "").unwrap();
        let client = server.client(minor).await;
        let (root, how) = (client.root().await?, Open::write().deny(share_deny::WRITE));
        let file = client.open_owner("writer").open(&root, "file", how).await?;
        let write = |offset, data: Vec<u8>| {
            let (client, file) = (client.clone(), file.clone());
            async move {
                client
                    .write(
                        &file.handle,
                        file.stateid,
                        offset,
                        data,
                        Stability::Unstable,
                    )
                    .await
            }
        };

        let blocked = blocker.block_next(|call| matches!(call, Call::Flush { .. }));
        write(0, vec![1; HIGH as usize]).await?;
        let writeback = Box::new(blocked.await);
        let write = tokio::spawn(write(HIGH, vec![2]));
        in_time("the WRITE to wait", counter.waiting.acquire())
            .await
            .unwrap()
            .forget();
        let local = File::open(server.path("file")).unwrap();
        Ok(Self {
            writeback,
            server,
            counter,
            client,
            write,
            local,
        })
    }

    async fn finish_writeback(self) -> Result<()> {
        assert!(!self.write.is_finished(), "the WRITE did not wait");
        assert_eq!(self.local.metadata().unwrap().len(), HIGH);
        drop(self.writeback);
        assert_eq!(in_time("the WRITE", self.write).await.unwrap()?.count, 1);
        assert_eq!(self.local.metadata().unwrap().len(), HIGH + 1);
        self.client.renew().await
    }
}

async fn expect_abandoned(counter: &WriteCounter, local: &File) {
    in_time("the wait to end", counter.ended.acquire_many(2))
        .await
        .unwrap()
        .forget();
    assert_eq!(local.metadata().unwrap().len(), HIGH);
}

async fn a_writer_waits_while_all_other_work_goes_on(minor: u32) -> Result<()> {
    let congested = Congested::new(minor, LONG_LEASE).await?;
    for client in [&congested.client, &congested.server.client(minor).await] {
        let metadata = async {
            let root = client.root().await?;
            let file = client.lookup(&root, "file").await?;
            assert_eq!(client.getattr(&file, &[attr::SIZE]).await?.size, Some(HIGH));
            client.create_file(&root, "new", 0o644).await?;
            client.remove(&root, "new").await
        };
        in_time("metadata requests", metadata).await?;
    }
    congested.finish_writeback().await
}

async fn a_wait_ends_when_the_connection_closes(minor: u32) -> Result<()> {
    let congested = Congested::new(minor, LONG_LEASE).await?;
    congested.client.connection().close().await;
    expect_abandoned(&congested.counter, &congested.local).await;
    Ok(())
}

async fn a_wait_ends_when_the_server_stops(minor: u32) -> Result<()> {
    let congested = Congested::new(minor, LONG_LEASE).await?;
    let server = congested.server;
    let stopped = std::thread::spawn(move || drop(server));
    expect_abandoned(&congested.counter, &congested.local).await;
    drop(congested.writeback);
    stopped.join().unwrap();
    Ok(())
}

async fn a_waiting_writer_keeps_its_lease(minor: u32) -> Result<()> {
    let congested = Congested::new(minor, Duration::from_secs(2)).await?;
    let server = &congested.server;
    let open = async |client: &Client, name, how| {
        let root = client.root().await?;
        let owner = fastrand::u64(..).to_string();
        client
            .open_owner(owner)
            .open(&root, name, how)
            .await
            .map(drop)
    };
    // This client sends its last request later than the writer, so its expiry shows that a whole
    // lease has passed.
    fs::write(server.path("clock"), "").unwrap();
    let silent = server.client(minor).await;
    open(&silent, "clock", Open::write().deny(share_deny::WRITE)).await?;

    let rival = server.client(minor).await;
    let lapse = async {
        while open(&rival, "clock", Open::write()).await.is_err() {
            tokio::time::sleep(20 * POLL).await;
        }
    };
    in_time("a lease to run out", lapse).await;
    assert_eq!(
        open(&rival, "file", Open::write()).await.status(),
        Status::SHARE_DENIED
    );
    congested.finish_writeback().await
}

#[tokio::test]
async fn a_user_who_writes_little_goes_ahead_of_one_who_waits() -> Result<()> {
    let congested = Congested::new(1, LONG_LEASE).await?;
    let file = congested
        .client
        .create_file(&congested.client.root().await?, "note", 0o666)
        .await?;
    let other = congested.client.as_user(1002, 1002);
    let write = other.write(&file, StateId::ANONYMOUS, 0, "x", Stability::Unstable);
    in_time("a small WRITE", write).await?;
    congested.finish_writeback().await
}
