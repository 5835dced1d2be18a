//! Idle exports cost no thread or descriptor, and a limit on threads stops no export.

use std::collections::BTreeSet;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, thread};

use nfs4_client::{Client, Result};
use nfs4_tests::http::{get, with_metrics};
use nfs4_tests::{Disk, FileSystem, Mount, Server, Setup, eventually, in_time, listing};
use nfs4_wire::attr;
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, unshare};
use tokio::task::JoinSet;

use super::make_directory;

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

/// This namespace's copies of those mounts would keep those tests' disks in use.
fn detach_mounts_of_other_tests() {
    let table = fs::read_to_string("/proc/thread-self/mountinfo").unwrap();
    let temporary = std::env::temp_dir().join(".tmp");
    let points = table.lines().filter_map(|line| line.split(' ').nth(4));
    for point in points.filter(|it| it.starts_with(temporary.to_str().unwrap())) {
        // The mount may have been detached with its parent.
        let _ = umount2(point, MntFlags::MNT_DETACH | MntFlags::UMOUNT_NOFOLLOW);
    }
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
#[ignore = "needs root"]
async fn under_a_limit_of_64_threads_a_frozen_disk_leaves_some_for_everything_else() -> Result<()> {
    // An unused uid, so that no other process counts against its limit.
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
    // Root may lack the capability to change another user's limit.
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
