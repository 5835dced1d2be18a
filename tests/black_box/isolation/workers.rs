//! A user, a connection, an address or a file system with slow requests leaves workers for the others.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::{fs, io, thread};

use nfs4_client::{Client, ClientOptions, Reply, Result, op};
use nfs4_export::policy::ExportSpec;
use nfs4_export::{Call, Hook};
use nfs4_tests::{eventually, in_time};
use nfs4_wire::{CompoundArgs, CopyArgs, CopyRequirements, CreateKind, Op, StateId};

use super::make_directory;
use crate::in_process::InProcessServer;

/// Holds up the creation of each name that starts with `slow`, and the opening of one inode.
#[derive(Default)]
struct SlowCalls {
    is_released: AtomicBool,
    arrivals: AtomicUsize,
    hung_inode: std::sync::OnceLock<u64>,
}

/// Releases the blocked calls before the server is dropped.
struct ReleaseOnDrop(Arc<SlowCalls>);

impl Drop for ReleaseOnDrop {
    fn drop(&mut self) {
        self.0.is_released.store(true, SeqCst);
    }
}

impl SlowCalls {
    async fn wait_for_blocked(&self, calls: usize) -> Result<()> {
        eventually("held calls", async || {
            Ok(self.arrivals.load(SeqCst) >= calls)
        })
        .await
    }
}

impl Hook for SlowCalls {
    fn before(&self, call: Call<'_>) -> io::Result<()> {
        let is_held = match call {
            Call::Create { name } => name.as_bytes().starts_with(b"slow"),
            Call::Open { file } => self.hung_inode.get() == Some(&file.inode),
            _ => false,
        };
        if is_held {
            self.arrivals.fetch_add(1, SeqCst);
            while !self.is_released.load(SeqCst) {
                thread::sleep(nfs4_tests::POLL);
            }
        }
        Ok(())
    }
}

/// Returns once the server has read all the requests.
async fn send_slow_creates(
    client: &Client,
    tag: usize,
    count: usize,
) -> Result<Vec<impl Future<Output = Result<Reply>> + use<>>> {
    let connection = client.connection();
    let send = |index| {
        let create = op::create(
            format!("slow-{tag}-{index}"),
            CreateKind::Directory,
            op::mode(0o755),
        );
        let request = CompoundArgs::new(0, vec![Op::PutRootFh, create]);
        let pending =
            connection.send_compound(connection.next_xid(), client.credential(), &request);
        async { Reply::check(pending.compound().await?) }
    };
    let pending = (0..count).map(send).collect();
    connection.null().await?;
    Ok(pending)
}

#[tokio::test]
async fn a_user_a_connection_or_an_address_with_many_slow_requests_leaves_workers_for_others()
-> Result<()> {
    let slow_calls = Arc::<SlowCalls>::default();
    let server = InProcessServer::start(slow_calls.clone());
    let open = ReleaseOnDrop(slow_calls.clone());
    let neighbour = server.client(0).await;
    let root = neighbour.root().await?;
    // Keeps the export open, so that the creates get to its own workers.
    let shared = neighbour.mkdir(&root, "first", 0o777).await?;

    let hog = server.client(0).await;
    let mut pending = send_slow_creates(&hog, 0, 500).await?;
    slow_calls.wait_for_blocked(48).await?;
    let other_user = hog.as_user(1002, 1002);
    in_time("another user", other_user.mkdir(&shared, "beside", 0o755)).await?;
    in_time("another connection", neighbour.mkdir(&root, "near", 0o755)).await?;

    let mut options = ClientOptions::minor(0);
    options.connect.source = Some([127, 0, 0, 2].into());
    let stranger = Client::connect(server.address(), options).await?;
    let mut crowd = Vec::new();
    for tag in 1..80 {
        crowd.push(server.client(0).await);
        pending.extend(send_slow_creates(&crowd[tag - 1], tag, 2).await?);
    }
    in_time("another address", stranger.mkdir(&root, "far", 0o755)).await?;

    drop(open);
    for reply in pending {
        in_time("a slow create", reply).await?;
    }
    Ok(())
}

#[tokio::test]
async fn copies_from_a_file_system_that_hangs_leave_their_targets_workers_alone() -> Result<()> {
    let (slow_calls, other) = (
        Arc::<SlowCalls>::default(),
        tempfile::tempdir_in("/dev/shm").unwrap(),
    );
    let server = InProcessServer::start_with(slow_calls.clone(), |config| {
        config.limits.set("workers=1").unwrap();
        config.exports[0]
            .rules
            .iter_mut()
            .for_each(|it| it.options.is_root = false);
        let mut spec = ExportSpec::new(other.path().into());
        spec.rules = config.exports[0].rules.clone();
        config.exports.push(spec);
    });
    let open = ReleaseOnDrop(slow_calls.clone());
    let source = other.path().join("source");
    fs::write(&source, "text").unwrap();
    fs::write(server.path("target"), "").unwrap();
    slow_calls
        .hung_inode
        .get_or_init(|| source.metadata().unwrap().ino());
    let client = server.client(2).await;
    let find = async |path: &Path| client.lookup_path(path.to_str().unwrap()).await;
    let copy = CopyArgs {
        source_stateid: StateId::ANONYMOUS,
        target_stateid: StateId::ANONYMOUS,
        source_offset: 0,
        target_offset: 0,
        count: 0,
        requirements: CopyRequirements::default(),
        source_servers: Vec::new(),
    };
    let ops = [
        op::put_fh(&find(&source).await?),
        Op::SaveFh,
        op::put_fh(&find(&server.path("target")).await?),
        copy.into(),
    ];
    let copier = client.clone();
    let copying = tokio::spawn(async move { copier.run(ops).await });
    slow_calls.wait_for_blocked(1).await?;

    make_directory(&client, &server.path(""), "made").await?;
    drop(open);
    copying.await.unwrap()?;
    assert_eq!(fs::read(server.path("target")).unwrap(), b"text");
    Ok(())
}
