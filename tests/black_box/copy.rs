//! COPY, CLONE, OFFLOAD_STATUS, OFFLOAD_CANCEL and CB_OFFLOAD.

use std::fs;
use std::sync::Arc;

use nfs4_client::op::put_fh;
use nfs4_client::{Client, ClientOptions, Open, Outcome, Reply, Result};
use nfs4_export::{Call, Hook};
use nfs4_tests::{Disk, FileSystem, Hold, InProcess, POLL, Scene, Setup, in_time};
use nfs4_wire::callback::{CbOp, OffloadOutcome};
use nfs4_wire::*;

/// Long enough to be offloaded.
const LARGE: usize = (4 << 20) + 1;

fn copy(source_offset: u64, target_offset: u64, count: u64) -> CopyArgs {
    CopyArgs {
        source_stateid: StateId::ANONYMOUS,
        target_stateid: StateId::ANONYMOUS,
        source_offset,
        target_offset,
        count,
        requirements: CopyRequirements::default(),
        source_servers: Vec::new(),
    }
}

fn clone(source_offset: u64, target_offset: u64, count: u64) -> CloneArgs {
    CloneArgs {
        source_stateid: StateId::ANONYMOUS,
        target_stateid: StateId::ANONYMOUS,
        source_offset,
        target_offset,
        count,
    }
}

async fn between(client: &Client, source: &str, target: &str, op: impl Into<Op>) -> Result<Reply> {
    let (source, target) = (
        client.lookup_path(source).await?,
        client.lookup_path(target).await?,
    );
    client
        .run([put_fh(&source), Op::SaveFh, put_fh(&target), op.into()])
        .await
}

async fn copy_all(client: &Client) -> Result<WriteResponse> {
    let reply = between(client, "large", "target", copy(0, 0, 0)).await?;
    Ok(reply.get::<CopyResult>()?.response.clone())
}

async fn on_target(client: &Client, op: impl Into<Op>) -> Result<Reply> {
    client
        .run([put_fh(&client.lookup_path("target").await?), op.into()])
        .await
}

async fn progress(client: &Client, stateid: StateId) -> Result<(u64, Option<Status>)> {
    let reply = on_target(client, OffloadStatusArgs { stateid }).await?;
    reply
        .get()
        .map(|it: &OffloadStatusResult| (it.count, it.complete))
}

async fn outcome(client: &Client) -> (StateId, OffloadOutcome) {
    match in_time("CB_OFFLOAD", client.callbacks().next()).await.op() {
        Some(CbOp::Offload(args)) => (args.stateid, args.outcome.clone()),
        other => panic!("expected CB_OFFLOAD, but got {other:?}"),
    }
}

/// A server with the files `large` and `target`, and a client that takes callbacks.
async fn offloading(hook: Arc<dyn Hook>) -> Result<(InProcess, Client)> {
    let server = InProcess::start(hook);
    let data: Vec<_> = (0..LARGE).map(|n| (n % 251) as u8).collect();
    fs::write(server.path("large"), data).unwrap();
    fs::write(server.path("target"), "").unwrap();
    let client =
        Client::connect(server.address(), ClientOptions::minor(2).with_callbacks()).await?;
    Ok((server, client))
}

#[tokio::test]
async fn a_short_copy_is_an_unstable_write() -> Result<()> {
    let scene = Scene::new(2).await?;
    scene.server.write_file("target", "ab");
    let reply = between(&scene.client, "file", "target", copy(7, 1, 0)).await?;
    let verifier = scene.client.commit(&scene.file).await?;
    let expected = WriteResponse {
        callback_id: None,
        count: 3,
        committed: Stability::Unstable,
        verifier,
    };
    assert_eq!(reply.get::<CopyResult>()?.response, expected);
    assert_eq!(scene.contents("target"), "a789");
    Ok(())
}

#[tokio::test]
async fn bad_copies_and_clones_change_nothing() -> Result<()> {
    let scene = Scene::new(2).await?;
    scene.server.write_file("target", "");
    let status =
        async |source, target, op: Op| between(&scene.client, source, target, op).await.status();
    for (source, target, (from, to, count), expected) in [
        ("file", "target", (11, 0, 0), Status::INVAL),
        ("file", "target", (1, 0, 10), Status::INVAL),
        ("file", "target", (1, 0, u64::MAX), Status::INVAL),
        ("file", "target", (0, u64::MAX, 1), Status::FBIG),
        ("dir", "target", (0, 0, 1), Status::WRONG_TYPE),
        ("file", "link", (0, 0, 1), Status::WRONG_TYPE),
    ] {
        assert_eq!(
            status(source, target, copy(from, to, count).into()).await,
            expected
        );
        assert_eq!(
            status(source, target, clone(from, to, count).into()).await,
            expected
        );
    }
    assert_eq!(
        status("file", "file", copy(0, 5, 1).into()).await,
        Status::INVAL
    );
    let (_, open) = scene.open("reader", "target", Open::read()).await?;
    let through_a_reader = CopyArgs {
        target_stateid: open.stateid,
        ..copy(0, 0, 1)
    };
    assert_eq!(
        status("file", "target", through_a_reader.into()).await,
        Status::OPENMODE
    );
    assert_eq!(scene.contents("target"), "");

    let read_only = Scene::with(Setup::default().options("ro"), 2).await?;
    read_only.server.write_file("target", "");
    for op in [Op::from(copy(0, 0, 0)), clone(0, 0, 0).into()] {
        assert_eq!(
            between(&read_only.client, "file", "target", op)
                .await
                .status(),
            Status::ROFS
        );
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_clone_needs_a_file_system_that_shares_blocks() -> Result<()> {
    for (file_system, status, contents) in [
        (FileSystem::Xfs, Status::OK, "text"),
        (FileSystem::Ext4, Status::NOTSUPP, ""),
    ] {
        let disk = Disk::new(file_system);
        let server = Setup {
            export: disk.path(),
            ..Setup::privileged()
        }
        .start();
        server.write_file("file", "text");
        server.write_file("target", "");
        let cloned = between(&server.client(2).await, "file", "target", clone(0, 0, 0)).await;
        assert_eq!(cloned.status(), status);
        assert_eq!(fs::read_to_string(server.path("target")).unwrap(), contents);
    }
    Ok(())
}

#[tokio::test]
async fn a_long_copy_is_reported_once_it_is_on_disk() -> Result<()> {
    let hold = Hold::new();
    let (server, client) = offloading(hold.clone()).await?;
    let flush = hold.catch(|call| matches!(call, Call::Flush { .. }));
    let stateid = copy_all(&client).await?.callback_id.unwrap();
    let flush = flush.await;
    assert_eq!(progress(&client, stateid).await?, (LARGE as u64, None));
    let stranger = server.client(2).await;
    assert_eq!(
        progress(&stranger, stateid).await.status(),
        Status::BAD_STATEID
    );
    drop(flush);
    let (reported, OffloadOutcome::Done(done)) = outcome(&client).await else {
        panic!("the copy failed");
    };
    assert_eq!(
        (reported, done.count, done.committed),
        (stateid, LARGE as u64, Stability::FileSync)
    );
    assert!(fs::read(server.path("large")).unwrap() == fs::read(server.path("target")).unwrap());
    Ok(())
}

#[tokio::test]
async fn a_copy_whose_flush_fails_is_reported_as_failed() -> Result<()> {
    struct FailingDisk;
    impl Hook for FailingDisk {
        fn before(&self, call: Call<'_>) -> std::io::Result<()> {
            match call {
                Call::Flush { .. } => Err(nix::errno::Errno::EIO.into()),
                _ => Ok(()),
            }
        }
    }
    let (_server, client) = offloading(Arc::new(FailingDisk)).await?;
    copy_all(&client).await?;
    assert_eq!(
        outcome(&client).await.1,
        OffloadOutcome::Failed {
            status: Status::IO,
            bytes_copied: 0
        }
    );
    Ok(())
}

#[tokio::test]
async fn a_cancelled_copy_is_forgotten_and_not_reported() -> Result<()> {
    let hold = Hold::new();
    let (_server, client) = offloading(hold.clone()).await?;
    let flush = hold.catch(|call| matches!(call, Call::Flush { .. }));
    let stateid = copy_all(&client).await?.callback_id.unwrap();
    let flush = flush.await;
    on_target(&client, OffloadCancelArgs { stateid }).await?;
    drop(flush);
    assert_eq!(
        progress(&client, stateid).await.status(),
        Status::BAD_STATEID
    );
    let next = copy_all(&client).await?.callback_id.unwrap();
    assert_eq!(outcome(&client).await.0, next);
    Ok(())
}

#[tokio::test]
async fn copies_that_cannot_be_offloaded_are_synchronous() -> Result<()> {
    let (server, client) = offloading(Hold::new()).await?;
    let unreachable = copy_all(&server.client(2).await).await?;
    assert_eq!(
        (unreachable.callback_id, unreachable.count),
        (None, LARGE as u64)
    );

    // A copy keeps its place until its callback is answered.
    client.callbacks().answer_manually(true);
    let first = copy_all(&client).await?.callback_id.unwrap();
    for _ in 1..8 {
        assert!(copy_all(&client).await?.callback_id.is_some());
    }
    assert_eq!(copy_all(&client).await?.callback_id, None);
    while progress(&client, first).await?.1.is_none() {
        tokio::time::sleep(POLL).await;
    }
    assert_eq!(
        progress(&client, first).await?,
        (LARGE as u64, Some(Status::OK))
    );
    Ok(())
}
