//! COPY, CLONE, OFFLOAD_STATUS, OFFLOAD_CANCEL and CB_OFFLOAD.

use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use nfs4_client::op::put_fh;
use nfs4_client::{Client, ClientOptions, Open, Outcome, Reply, Result};
use nfs4_export::policy::{ExportSpec, Options};
use nfs4_export::{Call, Hook};
use nfs4_server::admin::TypedPath;
use nfs4_server::admin::report::ReleaseOutcome;
use nfs4_tests::{Disk, FileSystem, Fixture, Mount, POLL, Setup, Storage, StorageKind, in_time};
use nfs4_wire::callback::{CbOp, OffloadOutcome};
use nfs4_wire::flags::share_access;
use nfs4_wire::*;

use crate::in_process::{CallBlocker, InProcessServer};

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
    loop {
        match in_time("CB_OFFLOAD", client.callbacks().next()).await.op() {
            Some(CbOp::Offload(args)) => return (args.stateid, args.outcome.clone()),
            // An export that becomes read-only takes its write delegations back.
            Some(CbOp::Recall(_)) => {}
            other => panic!("expected CB_OFFLOAD, but got {other:?}"),
        }
    }
}

/// A server with the files `large` and `target`, and a client that takes callbacks.
async fn offloading(hook: Arc<dyn Hook>) -> Result<(InProcessServer, Client)> {
    let server = InProcessServer::start(hook);
    let data: Vec<_> = (0..LARGE).map(|n| (n % 251) as u8).collect();
    fs::write(server.path("large"), data).unwrap();
    fs::write(server.path("target"), "").unwrap();
    let client =
        Client::connect(server.address(), ClientOptions::minor(2).with_callbacks()).await?;
    Ok((server, client))
}

#[tokio::test]
async fn a_short_copy_is_an_unstable_write() -> Result<()> {
    let fixture = Fixture::new(2).await?;
    fixture.server.write_file("target", "ab");
    let reply = between(&fixture.client, "file", "target", copy(7, 1, 0)).await?;
    let verifier = fixture.client.commit(&fixture.file).await?;
    let expected = WriteResponse {
        callback_id: None,
        count: 3,
        committed: Stability::Unstable,
        verifier,
    };
    assert_eq!(reply.get::<CopyResult>()?.response, expected);
    assert_eq!(fixture.contents("target"), "a789");
    Ok(())
}

#[tokio::test]
async fn bad_copies_and_clones_change_nothing() -> Result<()> {
    let fixture = Fixture::new(2).await?;
    fixture.server.write_file("target", "");
    let status =
        async |source, target, op: Op| between(&fixture.client, source, target, op).await.status();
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
    let (_, open) = fixture.open("reader", "target", Open::read()).await?;
    let through_a_reader = CopyArgs {
        target_stateid: open.stateid,
        ..copy(0, 0, 1)
    };
    assert_eq!(
        status("file", "target", through_a_reader.into()).await,
        Status::OPENMODE
    );
    assert_eq!(fixture.contents("target"), "");

    let read_only = Fixture::with(Setup::default().options("ro"), 2).await?;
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
#[ignore = "needs root"]
async fn a_file_of_the_largest_size_is_cloned_and_copied() -> Result<()> {
    let disk = Disk::new(FileSystem::Xfs);
    let mut setup = Setup::privileged();
    setup.export = disk.path();
    let server = setup.start();
    let (client, last) = (server.client(2).await, i64::MAX as u64 - 1);
    let source = fs::File::create(server.path("file")).unwrap();
    source.write_all_at(b"a", last).unwrap();
    for (name, op) in [
        ("clone", Op::from(clone(0, 0, 0))),
        ("copy", copy(0, 0, 0).into()),
    ] {
        server.write_file(name, "");
        between(&client, "file", name, op).await?;
        let (target, mut byte) = (fs::File::open(server.path(name)).unwrap(), [0]);
        target.read_exact_at(&mut byte, last).unwrap();
        assert_eq!(&byte, b"a");
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_whole_file_is_cloned_while_it_grows() -> Result<()> {
    let (disk, blocker) = (Disk::new(FileSystem::Xfs), CallBlocker::new());
    let server = InProcessServer::start_with(blocker.clone(), |config| {
        let options = Options::default().with("rw,insecure,no_root_squash");
        config.exports = vec![ExportSpec::for_loopback(disk.path(), options.unwrap())];
    });
    let (source, target) = (disk.path().join("file"), disk.path().join("target"));
    fs::write(&source, "text").unwrap();
    fs::write(&target, "").unwrap();
    let client = server.client(2).await;
    let write = blocker.block_next(|call| matches!(call, Call::Write { .. }));
    let (cloned, ()) = tokio::join!(between(&client, "file", "target", clone(0, 0, 0)), async {
        let _blocked = write.await;
        fs::write(&source, "longer text").unwrap();
    });
    cloned?;
    assert_eq!(fs::read_to_string(target).unwrap(), "longer text");
    Ok(())
}

#[tokio::test]
async fn a_long_copy_is_reported_once_it_is_on_disk() -> Result<()> {
    let blocker = CallBlocker::new();
    let (server, client) = offloading(blocker.clone()).await?;
    let flush = blocker.block_next(|call| matches!(call, Call::Flush { .. }));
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
    let blocker = CallBlocker::new();
    let (_server, client) = offloading(blocker.clone()).await?;
    let flush = blocker.block_next(|call| matches!(call, Call::Flush { .. }));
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
async fn a_release_names_a_running_copy_and_lets_it_finish() -> Result<()> {
    let blocker = CallBlocker::new();
    let (server, client) = offloading(blocker.clone()).await?;
    let first_chunk = blocker.block_next(|call| matches!(call, Call::Write { .. }));
    copy_all(&client).await?;
    let first_chunk = first_chunk.await;
    let admin = server.admin();
    let filter = admin
        .filter(&TypedPath::new(&server.path("")).unwrap())
        .unwrap();
    let released = admin.release(&filter, Duration::ZERO);
    assert_ne!(released.outcome, ReleaseOutcome::Free);
    let target = released.copies[0].target.path.as_deref().unwrap();
    assert!(target.ends_with("/target"), "{target}");

    drop(first_chunk);
    let (_, ended) = outcome(&client).await;
    assert!(matches!(ended, OffloadOutcome::Done(it) if it.count == LARGE as u64));
    assert_eq!(
        admin.release(&filter, nfs4_tests::TIMEOUT).outcome,
        ReleaseOutcome::Free
    );
    Ok(())
}

#[tokio::test]
async fn copies_that_cannot_be_offloaded_are_synchronous() -> Result<()> {
    let (server, client) = offloading(CallBlocker::new()).await?;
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

const MIB: u64 = 1 << 20;

fn allocated(path: &Path) -> u64 {
    fs::metadata(path).unwrap().blocks() * 512
}

/// A file of `size` bytes with a block of data at each offset, and otherwise holes.
fn write_sparse(path: &Path, size: u64, offsets: &[u64]) {
    let file = fs::File::create(path).unwrap();
    file.set_len(size).unwrap();
    for &offset in offsets {
        file.write_all_at(&[b'x'; 4096], offset).unwrap();
    }
}

#[tokio::test]
async fn a_terabyte_of_holes_is_copied_in_one_request() -> Result<()> {
    let fixture = Fixture::new(2).await?;
    let (size, middle) = (1 << 40, 1 << 39);
    fixture.server.write_file("target", "");
    write_sparse(&fixture.server.path("file"), size, &[0, middle]);
    let reply = between(&fixture.client, "file", "target", copy(0, 0, 0)).await?;
    assert_eq!(reply.get::<CopyResult>()?.response.count, size);
    assert_eq!(fixture.metadata("target").len(), size);
    assert!(allocated(&fixture.server.path("target")) < MIB);
    let mut edge = [1; 2];
    let target = fs::File::open(fixture.server.path("target")).unwrap();
    target.read_exact_at(&mut edge, middle - 1).unwrap();
    assert_eq!(&edge, b"\0x");
    Ok(())
}

/// Bindfs can neither report nor punch holes.
#[tokio::test]
#[ignore = "needs root"]
async fn holes_are_kept_over_old_data_and_across_file_systems() -> Result<()> {
    let server = Setup::privileged().options("crossmnt,async").start();
    let bindfs = Storage::new(StorageKind::Bindfs);
    let _mounts = [
        Mount::tmpfs(server.path("tmpfs")),
        Mount::new(
            &["--bind", bindfs.path().to_str().unwrap()],
            server.path("bindfs"),
        ),
    ];
    let client = server.client(2).await;
    // The source ends with a hole. The target has data under holes, and a hole under holes.
    let (size, shift) = (8 * MIB + 5, 4099);
    for from in ["", "tmpfs/", "bindfs/"] {
        for to in ["", "tmpfs/", "bindfs/"] {
            for old_size in [0, 6 * MIB, 9 * MIB] {
                let (source, target) = (format!("{from}source"), format!("{to}target"));
                write_sparse(&server.path(&source), size, &[MIB, 3 * MIB + 1]);
                let old = [0, 2 * MIB, 5 * MIB, size + shift - 9];
                let old: Vec<_> = old.into_iter().filter(|&at| at < old_size).collect();
                write_sparse(&server.path(&target), old_size, &old);
                let mut expected = fs::read(server.path(&target)).unwrap();
                let range = shift as usize..(shift + size) as usize;
                expected.resize(expected.len().max(range.end), 0);
                expected[range].copy_from_slice(&fs::read(server.path(&source)).unwrap());

                let reply = between(&client, &source, &target, copy(0, shift, 0)).await?;
                let case = format!("{source} to {target} of {old_size} bytes");
                assert_eq!(reply.get::<CopyResult>()?.response.count, size, "{case}");
                assert!(
                    fs::read(server.path(&target)).unwrap() == expected,
                    "{case}"
                );
                assert!(allocated(&server.path(&target)) < MIB / 4, "{case}");
            }
        }
    }
    Ok(())
}

/// An event that interrupts an asynchronous copy while its first chunk is being written.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Event {
    ReloadUnchanged,
    OpenAgain,
    ReadOnly,
    Unexport,
    CloseSource,
    CloseTarget,
    DowngradeSource,
    DowngradeTarget,
    ReturnDelegation,
    LeaseLapses,
    Evict,
}

/// Returns how many bytes were copied in the end.
async fn copy_despite(event: Event) -> Result<u64> {
    let blocker = CallBlocker::new();
    let lease = Duration::from_secs(if event == Event::LeaseLapses { 2 } else { 90 });
    let server = InProcessServer::start_with(blocker.clone(), |config| config.lease = lease);
    fs::write(server.path("large"), vec![1; LARGE]).unwrap();
    fs::write(server.path("target"), "").unwrap();
    let options = ClientOptions::minor(2).with_callbacks();
    let client = Client::connect(server.address(), options).await?;
    let (root, mut owner) = (client.root().await?, client.open_owner("owner"));
    let mut open_both_ways = async |name| {
        for access in [share_access::READ, share_access::WRITE] {
            let how = Open::new(access | share_access::WANT_NO_DELEG);
            owner.open(&root, name, how).await?;
        }
        let want = match event {
            Event::ReturnDelegation => share_access::WANT_WRITE_DELEG,
            _ => share_access::WANT_NO_DELEG,
        };
        owner
            .open(&root, name, Open::new(share_access::BOTH | want))
            .await
    };
    let (mut source, mut target) = (
        open_both_ways("large").await?,
        open_both_ways("target").await?,
    );
    let delegation = target.result.delegation.stateid();
    let args = CopyArgs {
        source_stateid: source.stateid,
        target_stateid: match event {
            Event::ReturnDelegation => delegation.unwrap(),
            _ => target.stateid,
        },
        ..copy(0, 0, 0)
    };
    let first_chunk = blocker.block_next(|call| matches!(call, Call::Write { .. }));
    let reply = between(&client, "large", "target", args).await?;
    assert!(reply.get::<CopyResult>()?.response.callback_id.is_some());
    let first_chunk = first_chunk.await;

    let admin = server.admin();
    let reload = |path, options: &str| {
        let options = Options::default().with(&format!("{options},insecure,no_root_squash"));
        let export = ExportSpec::for_loopback(server.path(path), options.unwrap());
        assert!(admin.reload(&[export]).unwrap().is_empty());
    };
    match event {
        Event::ReloadUnchanged => reload("", "rw"),
        Event::OpenAgain => drop(owner.open(&root, "target", Open::write()).await?),
        Event::ReadOnly => reload("", "ro"),
        Event::Unexport => {
            fs::create_dir(server.path("other")).unwrap();
            reload("other", "rw");
        }
        Event::CloseSource => owner.close(&source).await?,
        Event::CloseTarget => owner.close(&target).await?,
        Event::DowngradeSource => owner.downgrade(&mut source, share_access::WRITE, 0).await?,
        Event::DowngradeTarget => owner.downgrade(&mut target, share_access::READ, 0).await?,
        Event::ReturnDelegation => {
            client
                .return_delegation(&target.handle, delegation.unwrap())
                .await?;
        }
        Event::LeaseLapses => tokio::time::sleep(lease + Duration::from_millis(1100)).await,
        Event::Evict => drop(
            admin
                .evict(&format!("{:016x}", client.client_id()))
                .unwrap(),
        ),
    }
    let size = || fs::metadata(server.path("target")).unwrap().len();
    drop(first_chunk);
    if event == Event::Evict {
        // Nothing reports the end, so a second copy gives the first the time to go on.
        copy_other_files(&server).await?;
    } else if let OffloadOutcome::Done(done) = outcome(&client).await.1 {
        assert_eq!(done.count, size());
    }
    Ok(size())
}

async fn copy_other_files(server: &InProcessServer) -> Result<()> {
    fs::write(server.path("from"), vec![1; 2 * LARGE]).unwrap();
    fs::write(server.path("to"), "").unwrap();
    between(&server.client(2).await, "from", "to", copy(0, 0, 0))
        .await
        .map(drop)
}

#[tokio::test]
async fn nothing_is_written_after_a_cancel_has_been_answered() -> Result<()> {
    let blocker = CallBlocker::new();
    let (server, client) = offloading(blocker.clone()).await?;
    let first_chunk = blocker.block_next(|call| matches!(call, Call::Write { .. }));
    let stateid = copy_all(&client).await?.callback_id.unwrap();
    let first_chunk = first_chunk.await;
    // A copy keeps its stateid until its callback is answered.
    client.callbacks().answer_manually(true);
    let release = async {
        let renewed = client.renew().await;
        drop(first_chunk);
        renewed
    };
    let target = client.lookup_path("target").await?;
    let cancel = client.run([put_fh(&target), OffloadCancelArgs { stateid }.into()]);
    tokio::try_join!(cancel, release)?;
    let size = || fs::metadata(server.path("target")).unwrap().len();
    let at_cancel = size();
    copy_other_files(&server).await?;
    assert_eq!(size(), at_cancel);
    Ok(())
}

macro_rules! copy_tests {
    ($($name:ident: $event:ident => $copied:expr,)+) => {$(
        #[tokio::test]
        async fn $name() -> Result<()> {
            assert_eq!(copy_despite(Event::$event).await?, $copied);
            Ok(())
        }
    )+};
}

copy_tests! {
    a_copy_outlasts_a_reload_that_changes_nothing: ReloadUnchanged => LARGE as u64,
    a_copy_outlasts_another_open_by_its_owner: OpenAgain => LARGE as u64,
    a_copy_stops_when_its_export_becomes_read_only: ReadOnly => MIB,
    a_copy_stops_when_its_export_goes: Unexport => MIB,
    a_copy_stops_when_its_source_is_closed: CloseSource => MIB,
    a_copy_stops_when_its_target_is_closed: CloseTarget => MIB,
    a_copy_stops_when_its_source_is_downgraded: DowngradeSource => MIB,
    a_copy_stops_when_its_target_is_downgraded: DowngradeTarget => MIB,
    a_copy_stops_when_its_delegation_ends: ReturnDelegation => MIB,
    a_copy_stops_when_its_lease_lapses: LeaseLapses => MIB,
    a_copy_stops_when_its_client_is_evicted: Evict => MIB,
}
