//! Idle exports cost no thread, a limit on threads stops nobody, and workers are shared fairly.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::{fs, io, thread};

use nfs4_client::{Client, ClientOptions, Reply, Result, op};
use nfs4_export::table::ExportSpec;
use nfs4_export::{Call, Hook};
use nfs4_tests::{Disk, FileSystem, InProcess, Mount, Server, Setup, eventually, in_time};
use nfs4_wire::{CompoundArgs, CopyArgs, CopyRequirements, CreateKind, Op, StateId, attr};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, unshare};
use tokio::task::JoinSet;

use crate::administration::commands::listing;
use crate::administration::monitoring::{get, with_metrics};

const RULE: &str = "127.0.0.1(rw,insecure,no_root_squash)";

fn count(server: &Server, what: &str) -> usize {
    let entries = fs::read_dir(format!("/proc/{}/{what}", server.pid()));
    entries.unwrap().count()
}

async fn falls_to(server: &Server, what: &str, most: usize) -> Result<()> {
    eventually(what, async || Ok(count(server, what) <= most)).await
}

fn table(paths: &[PathBuf]) -> String {
    let line = |path: &PathBuf| format!("{} {RULE}\n", path.display());
    paths.iter().map(line).collect()
}

fn under_limit(mut setup: Setup, limit: &str) -> Setup {
    setup.wrapper = vec!["prlimit".into(), limit.into()];
    setup
}

/// Runs a test with a tmpfs on each of so many directories. Other tests would have to read past so
/// many mounts, so they are in a namespace of its own.
fn with_mounts(mounts: usize, test: impl AsyncFnOnce(&[PathBuf]) -> Result<()> + Send) {
    let home = tempfile::tempdir().unwrap();
    let tmpfs = |path: &Path| {
        fs::create_dir_all(path).unwrap();
        mount(
            Some("t"),
            path,
            Some("tmpfs"),
            MsFlags::empty(),
            None::<&str>,
        )
        .unwrap();
    };
    let run = || {
        unshare(CloneFlags::CLONE_NEWNS).unwrap();
        let private = MsFlags::MS_REC | MsFlags::MS_PRIVATE;
        mount(None::<&str>, "/", None::<&str>, private, None::<&str>).unwrap();
        detach_mounts_of_other_tests();
        tmpfs(home.path());
        let paths: Vec<_> = (0..mounts)
            .map(|it| home.path().join(it.to_string()))
            .collect();
        paths.iter().for_each(|path| tmpfs(path));
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_all().build().unwrap().block_on(test(&paths))
    };
    thread::scope(|scope| scope.spawn(run).join().unwrap().unwrap());
}

/// Their copies would keep those tests' disks in use.
fn detach_mounts_of_other_tests() {
    let table = fs::read_to_string("/proc/thread-self/mountinfo").unwrap();
    let temporary = std::env::temp_dir().join(".tmp");
    let points = table.lines().filter_map(|line| line.split(' ').nth(4));
    for point in points.filter(|it| it.starts_with(temporary.to_str().unwrap())) {
        // It may have gone with the one above it.
        let _ = umount2(point, MntFlags::MNT_DETACH | MntFlags::UMOUNT_NOFOLLOW);
    }
}

/// One request, so that a DELAY shows.
async fn make_directory(client: &Client, parent: &Path, name: &str) -> Result<()> {
    let steps = parent
        .iter()
        .skip(1)
        .map(|it| op::lookup(it.as_encoded_bytes()));
    let create = op::create(name, CreateKind::Directory, op::mode(0o755));
    let ops: Vec<_> = [Op::PutRootFh]
        .into_iter()
        .chain(steps)
        .chain([create])
        .collect();
    in_time("CREATE", client.run(ops)).await.map(drop)
}

async fn make_in_each(client: &Client, parents: &[PathBuf], name: &'static str) -> Result<()> {
    let mut streams = JoinSet::new();
    for parents in parents.chunks(parents.len().div_ceil(4)) {
        let (client, parents) = (client.clone(), parents.to_vec());
        streams.spawn(async move {
            for parent in &parents {
                make_directory(&client, parent, name).await?;
            }
            Ok(())
        });
    }
    streams.join_all().await.into_iter().collect()
}

#[test]
#[ignore = "needs root"]
fn mounts_that_were_listed_and_written_keep_no_thread() {
    with_mounts(300, async |paths| {
        let top = paths[0].parent().unwrap();
        let line = format!("{} *(rw,insecure,no_root_squash,crossmnt)", top.display());
        let server = Setup::privileged().exports(&line).start();
        let client = server.client(1).await;
        let (threads, descriptors) = (count(&server, "task"), count(&server, "fd"));

        let top = client.lookup_path(top.to_str().unwrap()).await?;
        let entries = client
            .readdir(&top, &[attr::FSID, attr::MOUNTED_ON_FILEID])
            .await?;
        let covered = entries.iter().map(|it| it.attributes.mounted_on_fileid);
        assert_eq!(covered.collect::<BTreeSet<_>>().len(), paths.len());
        make_in_each(&client, paths, "made").await?;
        assert!(count(&server, "task") < threads + 100);
        falls_to(&server, "fd", descriptors + 8).await?;
        falls_to(&server, "task", threads).await
    });
}

#[test]
#[ignore = "needs root"]
fn more_file_systems_than_descriptors_are_served_and_checked_with_few_threads() {
    with_mounts(1200, async |paths| {
        let start = |paths| {
            let setup = with_metrics(Setup::privileged()).flag("--health-timeout", "60");
            under_limit(setup, "--nofile=1024")
                .exports(&table(paths))
                .start()
        };
        let (one, server) = (start(&paths[..1]), start(paths));
        let threads = count(&one, "task");
        falls_to(&server, "task", threads).await?;
        falls_to(&server, "fd", count(&one, "fd")).await?;

        make_in_each(&server.client(1).await, paths, "made").await?;
        assert_eq!(get(&server, "/healthz").0, 200);
        assert!(count(&server, "task") < threads + paths.len() / 4);
        falls_to(&server, "task", threads).await
    });
}

#[test]
#[ignore = "needs root"]
fn exports_that_are_mounted_side_by_side_notice_a_mount_and_a_rename() {
    with_mounts(1, async |paths| {
        let homes = paths[0].join("homes");
        let paths = ["a", "b"].map(|name| homes.join(name));
        let _mounts = paths.clone().map(Mount::tmpfs);
        let server = Setup::privileged().exports(&table(&paths)).start();
        let client = server.client(1).await;
        let find = async |path: &Path| client.lookup_path(path.to_str().unwrap()).await;
        let (a, b) = (find(&paths[0]).await?, find(&paths[1]).await?);
        // A handle's path is checked once a millisecond.
        let is_served = async |handle| {
            tokio::time::sleep(nfs4_tests::POLL).await;
            client.getattr(handle, &[attr::SIZE]).await.is_ok()
        };
        for handle in [&a, &b, &a, &b] {
            assert!(is_served(handle).await);
        }
        let _over = Mount::tmpfs(paths[0].clone());
        assert!(is_served(&b).await && !is_served(&a).await && is_served(&b).await);
        fs::rename(&homes, homes.with_extension("old")).unwrap();
        assert!(!is_served(&b).await);
        Ok(())
    });
}

#[tokio::test]
async fn more_exports_than_descriptors_are_served_before_and_after_a_reload() -> Result<()> {
    let mut setup = Setup::privileged()
        .exports("")
        .flag("--limit", "descriptors=128");
    setup = under_limit(setup, "--nofile=400");
    let mut server = setup.start();
    let paths: Vec<_> = (0..500).map(|it| server.path(it.to_string())).collect();
    paths.iter().for_each(|path| fs::create_dir(path).unwrap());
    let text = table(&paths).replace("rw,", "rw,async,");
    for name in ["before", "after"] {
        server.reload(&text);
        make_in_each(&server.client(1).await, &paths, name).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_reload_that_changes_nothing_leaves_the_table_and_its_file_alone() -> Result<()> {
    let text = format!("$ {RULE}\n$/missing {RULE}");
    let mut server = Setup::default().exports(&text).start();
    let client = server.client(1).await;
    let root = client.root().await?;
    let change = async || client.getattr(&root, &[attr::CHANGE]).await;
    let roots = server.setup.state_dir.join("roots");
    let before = (change().await?, roots.metadata().unwrap().ino());

    server.reload(&text);
    assert_eq!((change().await?, roots.metadata().unwrap().ino()), before);
    server.reload(&text.replace("rw", "ro"));
    assert_ne!(change().await?, before.0);
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn under_a_limit_of_64_threads_a_frozen_disk_leaves_some_for_everything_else() -> Result<()> {
    // No other process counts against the limit of a user that has none.
    let user = 3_000_000 + std::process::id();
    let (disk, home) = (Disk::new(FileSystem::Ext4), tempfile::tempdir().unwrap());
    let mut paths: Vec<_> = (0..24).map(|it| home.path().join(it.to_string())).collect();
    let _mounts: Vec<_> = paths.iter().cloned().map(Mount::tmpfs).collect();
    paths.push(disk.path());
    for path in [home.path(), &disk.path(), disk.path().parent().unwrap()] {
        std::os::unix::fs::chown(path, Some(user), Some(user)).unwrap();
    }
    let setup = Setup {
        user: Some(user),
        ..with_metrics(Setup::default()).flag("--health-timeout", "1")
    };
    let server = setup.exports(&table(&paths)).start();
    // Only that user may be sure to lower it.
    let mut prlimit = Command::new("prlimit");
    prlimit.uid(user).gid(user);
    nfs4_tests::run(prlimit.args(["--nproc=64", "--pid", &server.pid().to_string()]));
    let (hung, client) = (paths.pop().unwrap(), server.client(1).await);
    let directory = client.lookup_path(hung.to_str().unwrap()).await?;

    let frozen = disk.freeze();
    let mut waiting = JoinSet::new();
    for name in 0..200 {
        let (client, directory) = (server.client(0).await, directory.clone());
        waiting.spawn(async move { client.mkdir(&directory, name.to_string(), 0o755).await });
    }
    let is_short = async || Ok(server.log().contains("cannot start more threads"));
    eventually("the limit", is_short).await?;
    let mut creates = JoinSet::new();
    for (name, path) in paths.iter().cycle().take(240).cloned().enumerate() {
        let client = client.clone();
        creates.spawn(async move { make_directory(&client, &path, &name.to_string()).await });
    }
    creates
        .join_all()
        .await
        .into_iter()
        .collect::<Result<()>>()?;
    assert_eq!(
        listing(&server, "status")["exports"][0],
        paths[0].to_str().unwrap()
    );
    eventually("only the frozen disk to fail", async || {
        let (code, body) = get(&server, "/healthz");
        Ok(code == 503 && body.matches("ok /").count() == paths.len())
    })
    .await?;

    drop(frozen);
    for made in in_time("the thaw", waiting.join_all()).await {
        made?;
    }
    Ok(())
}

/// Holds up the creation of each name that starts with `slow`, and the opening of one inode.
#[derive(Default)]
struct Gate {
    is_open: AtomicBool,
    arrivals: AtomicUsize,
    hung_inode: std::sync::OnceLock<u64>,
}

/// Opens the gate before the server is dropped.
struct OpenOnDrop(Arc<Gate>);

impl Drop for OpenOnDrop {
    fn drop(&mut self) {
        self.0.is_open.store(true, SeqCst);
    }
}

impl Gate {
    async fn holds(&self, calls: usize) -> Result<()> {
        eventually("held calls", async || {
            Ok(self.arrivals.load(SeqCst) >= calls)
        })
        .await
    }
}

impl Hook for Gate {
    fn before(&self, call: Call<'_>) -> io::Result<()> {
        let is_held = match call {
            Call::Create { name } => name.as_bytes().starts_with(b"slow"),
            Call::Open { file } => self.hung_inode.get() == Some(&file.inode),
            _ => false,
        };
        if is_held {
            self.arrivals.fetch_add(1, SeqCst);
            while !self.is_open.load(SeqCst) {
                thread::sleep(nfs4_tests::POLL);
            }
        }
        Ok(())
    }
}

/// Returns once the server has read them all.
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
async fn a_connection_or_an_address_with_many_slow_requests_leaves_workers_for_others() -> Result<()>
{
    let gate = Arc::<Gate>::default();
    let server = InProcess::start(gate.clone());
    let open = OpenOnDrop(gate.clone());
    let neighbour = server.client(0).await;
    let root = neighbour.root().await?;
    // Keeps the export open, so that the creates get to its own workers.
    neighbour.mkdir(&root, "first", 0o755).await?;

    let hog = server.client(0).await;
    let mut pending = send_slow_creates(&hog, 0, 500).await?;
    gate.holds(48).await?;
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
    let (gate, other) = (
        Arc::<Gate>::default(),
        tempfile::tempdir_in("/dev/shm").unwrap(),
    );
    let server = InProcess::start_with(gate.clone(), |config| {
        config.limits.set("workers=1").unwrap();
        config.exports[0]
            .rules
            .iter_mut()
            .for_each(|it| it.options.is_root = false);
        let mut spec = ExportSpec::new(other.path().into());
        spec.rules = config.exports[0].rules.clone();
        config.exports.push(spec);
    });
    let open = OpenOnDrop(gate.clone());
    let source = other.path().join("source");
    fs::write(&source, "text").unwrap();
    fs::write(server.path("target"), "").unwrap();
    gate.hung_inode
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
    gate.holds(1).await?;

    make_directory(&client, &server.path(""), "made").await?;
    drop(open);
    copying.await.unwrap()?;
    assert_eq!(fs::read(server.path("target")).unwrap(), b"text");
    Ok(())
}
