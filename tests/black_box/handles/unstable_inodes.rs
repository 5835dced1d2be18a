//! A handle names one file or none, on file systems whose inode numbers or kernel handles do not last,
//! and where the server must search for files.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, SystemTime};

use nfs4_client::{Client, Open, Outcome, Result};
use nfs4_tests::StorageKind::{self, *};
use nfs4_tests::{Mount, Server, Setup, Storage, eventually};
use nfs4_wire::{FileHandle, Stability, StateId, Status, attr};
use rustix::fs::{Mode, OFlags};

const USER: u32 = 4321;

/// Each with the mount options that it is tried with.
const FUSE: [(StorageKind, &str); 6] = [
    (Bindfs, ""),
    // Like most daemons that pass files on, this one does not tell where they are.
    (Bindfs, "fsname=hidden"),
    (Mergerfs, ""),
    (Ntfs, ""),
    (Zfs, ""),
    (Exfat, ""),
];

struct Served {
    client: Client,
    server: Server,
}

impl Served {
    async fn start(setup: Setup) -> Self {
        let server = setup.start();
        let client = server.client(2).await;
        Self { client, server }
    }

    async fn at(export: PathBuf) -> Self {
        Self::start(Setup {
            user: None,
            ..Setup::existing(export)
        })
        .await
    }

    /// The server cannot open files by handle.
    async fn without_root() -> Self {
        Self::start(Setup {
            user: nix::unistd::geteuid().is_root().then_some(USER),
            ..Setup::default()
        })
        .await
    }

    /// Kills the server, and starts it again after `meanwhile`.
    async fn crash(&mut self, meanwhile: impl FnOnce()) {
        self.client.destroy().await.unwrap();
        self.server.kill();
        meanwhile();
        self.server.restart();
        self.client = self.server.client(2).await;
    }

    async fn handle(&self, path: &str) -> FileHandle {
        self.client.lookup_path(path).await.unwrap()
    }

    async fn read(&self, file: &FileHandle) -> Result<String, Status> {
        match self.client.read(file, StateId::ANONYMOUS, 0, 100).await {
            Ok(read) => Ok(String::from_utf8(read.data.to_vec()).unwrap()),
            failed => Err(failed.status()),
        }
    }

    async fn fileid(&self, file: &FileHandle) -> Option<u64> {
        let attributes = self.client.getattr(file, &[attr::FILEID]).await;
        attributes.unwrap().fileid
    }

    /// Waits until the server has closed everything below its export's root.
    async fn let_go(&self) {
        let export = self.server.path("");
        let is_inside = |path: PathBuf| path != export && path.starts_with(&export);
        let is_idle = async || {
            let descriptors = fs::read_dir(format!("/proc/{}/fd", self.server.pid())).unwrap();
            let mut paths = descriptors.filter_map(|it| fs::read_link(it.ok()?.path()).ok());
            Ok(!paths.any(is_inside))
        };
        eventually("idle files are closed", is_idle).await.unwrap();
    }
}

/// Makes files that hold their own paths.
fn fill(top: &Path, paths: &[&str]) {
    for path in paths {
        fs::create_dir_all(top.join(path).parent().unwrap()).unwrap();
        fs::write(top.join(path), path).unwrap();
    }
}

/// Runs a case on several file systems at once, since most of it is waiting.
fn on_each(kinds: &[(StorageKind, &str)], case: impl AsyncFn(StorageKind, &str) + Sync) {
    thread::scope(|scope| {
        for &(kind, options) in kinds {
            let case = &case;
            let run = move || {
                let mut runtime = tokio::runtime::Builder::new_current_thread();
                let runtime = runtime.enable_all().build().unwrap();
                runtime.block_on(case(kind, options));
            };
            let named = thread::Builder::new().name(format!("{kind:?} {options}"));
            named.spawn_scoped(scope, run).unwrap();
        }
    });
}

#[test]
#[ignore = "needs root"]
fn handles_and_fileids_survive_forgetting_and_a_remount_whatever_is_looked_up_first() {
    on_each(&FUSE, async |kind, options| {
        let paths = ["top/a/log", "top/a/tax", "top/b/log"];
        let mut storage = Storage::with(kind, options, |top| fill(top, &paths));
        let mut served = Served::at(storage.path().join("top")).await;
        let mut known = Vec::new();
        for path in ["a", "a/log", "a/tax", "b/log"] {
            let file = served.handle(path).await;
            known.push((path, served.fileid(&file).await, file));
        }
        served.let_go().await;
        storage.drop_caches();
        for remounts in [false, true] {
            if remounts {
                served.crash(|| storage.remount()).await;
                served.handle("b/log").await;
            }
            for (path, fileid, file) in &known {
                assert_eq!(served.fileid(file).await, *fileid, "{path}");
                assert_eq!(served.handle(path).await, *file, "{path}");
            }
            assert_eq!(served.read(&known[1].2).await.unwrap(), "top/a/log");
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_handle_survives_a_crash_just_after_it_was_made_and_renames_of_any_kind() {
    on_each(&FUSE, async |kind, options| {
        let storage = Storage::with(kind, options, |top| fill(top, &["a/one", "a/two", "b/x"]));
        let mut served = Served::at(storage.path()).await;
        let (a, b) = (served.handle("a").await, served.handle("b").await);
        let (one, two) = (served.handle("a/one").await, served.handle("a/two").await);
        served.client.rename(&a, "one", &b, "1").await.unwrap();
        let rename = |from, to| fs::rename(storage.path().join(from), storage.path().join(to));
        served
            .crash(|| {
                rename("a/two", "b/2").unwrap();
                rename("b", "a/c").unwrap();
                if kind != Exfat {
                    storage.drop_caches();
                }
            })
            .await;
        assert_eq!(served.read(&two).await.unwrap(), "a/two");
        assert_eq!(served.read(&one).await.unwrap(), "a/one");
        assert_eq!(served.handle("a/c/1").await, one);
    });
}

#[test]
#[ignore = "needs root"]
fn a_handle_does_not_pass_to_a_new_file_with_its_name_size_and_number() {
    on_each(&FUSE, async |kind, options| {
        let mut storage = Storage::with(kind, options, |top| fill(top, &["f"]));
        let mut served = Served::at(storage.path()).await;
        let path = storage.path().join("f");
        for round in 0..4 {
            let old = served.handle("f").await;
            served.read(&old).await.unwrap();
            let replace = || {
                fs::remove_file(&path).unwrap();
                fs::write(&path, round.to_string()).unwrap();
            };
            match round {
                0 => replace(),
                1 => served.crash(replace).await,
                _ => served.crash(|| (replace(), storage.remount()).0).await,
            }
            assert_eq!(served.read(&old).await, Err(Status::STALE), "{round}");
            let new = served.handle("f").await;
            assert_eq!(served.read(&new).await, Ok(round.to_string()));
            assert_eq!(served.read(&old).await, Err(Status::STALE), "{round}");
        }
    });
}

#[tokio::test]
#[ignore = "needs root"]
async fn on_exfat_a_twin_is_told_by_its_bytes_and_a_changed_directory_by_its_entries() {
    let storage = Storage::with(Exfat, "", |top| fill(top, &["d/a", "d/b", "d/c"]));
    let at = |path| storage.path().join(path);
    let long_ago = SystemTime::now() - Duration::from_secs(100);
    for path in ["d/a", "d/b", "d/c", "d"] {
        let file = fs::File::open(at(path)).unwrap();
        file.set_modified(long_ago).unwrap();
    }
    let served = Served::at(storage.path()).await;
    let directory = served.handle("d").await;
    let (a, c) = (served.handle("d/a").await, served.handle("d/c").await);
    served.let_go().await;
    fs::rename(at("d/b"), at("d/a")).unwrap();
    fs::write(at("d/new"), "").unwrap();
    storage.drop_caches();
    assert_eq!(served.read(&a).await, Err(Status::STALE));
    assert_eq!(served.read(&c).await.unwrap(), "d/c");
    assert_eq!(served.handle("d").await, directory);
}

#[tokio::test]
#[ignore = "needs root"]
async fn on_exfat_a_file_that_a_client_has_just_written_survives_a_remount() {
    let mut storage = Storage::new(Exfat);
    let mut served = Served::at(storage.path()).await;
    let root = served.handle("").await;
    let file = served.client.create_file(&root, "f", 0o644).await.unwrap();
    let write = (served.client).write(&file, StateId::ANONYMOUS, 0, "new", Stability::FileSync);
    write.await.unwrap();
    served.let_go().await;
    served.crash(|| storage.remount()).await;
    assert_eq!(served.read(&file).await.unwrap(), "new");
}

#[test]
#[ignore = "needs root"]
fn a_handle_follows_its_file_and_not_its_name_behind_a_daemon() {
    on_each(&FUSE[..3], async |kind, options| {
        let storage = Storage::with(kind, options, |_| ());
        let behind = |name| storage.path().with_file_name("lower").join(name);
        fill(&behind(""), &["f", "g"]);
        let served = Served::at(storage.path()).await;
        let file = served.handle("f").await;
        fs::rename(behind("f"), behind("moved")).unwrap();
        fs::rename(behind("g"), behind("f")).unwrap();
        assert_eq!(served.read(&file).await.unwrap(), "f");
        assert_eq!(served.handle("moved").await, file);
        fs::rename(behind("f"), behind("moved")).unwrap();
        assert_eq!(served.read(&file).await, Err(Status::STALE));
    });
}

#[test]
#[ignore = "needs root"]
fn links_share_a_handle_which_outlives_the_name_that_it_was_found_by() {
    on_each(&FUSE[..5], async |kind, options| {
        let storage = Storage::with(kind, options, |top| fill(top, &["first"]));
        let at = |name| storage.path().join(name);
        fs::hard_link(at("first"), at("second")).unwrap();
        let served = Served::at(storage.path()).await;
        let file = served.handle("first").await;
        assert_eq!(served.handle("second").await, file);
        let root = served.handle("").await;
        served.client.remove(&root, "first").await.unwrap();
        assert_eq!(served.read(&file).await.unwrap(), "first");

        served.client.link(&file, &root, "third").await.unwrap();
        fs::remove_file(at("second")).unwrap();
        let entries = served.client.readdir(&root, &[attr::SIZE]).await.unwrap();
        assert!(entries.iter().any(|entry| entry.name == "third"));
        assert_eq!(served.read(&file).await.unwrap(), "first");
    });
}

#[test]
#[ignore = "needs root"]
fn another_image_at_the_same_path_inherits_no_handle_and_the_first_keeps_its_own() {
    on_each(&[(Squashfs, ""), (Exfat, "")], async |kind, _| {
        let image = |text| {
            Storage::with(kind, "", |top| {
                fs::write(top.join("f"), text).unwrap();
                let file = fs::File::open(top.join("f")).unwrap();
                let time = SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000_000);
                file.set_modified(time).unwrap();
            })
        };
        let (first, second) = (image("one"), image("two"));
        let home = tempfile::tempdir().unwrap();
        let point = home.path().join("point");
        let bind =
            |it: &Storage| Mount::new(&["--bind", it.path().to_str().unwrap()], point.clone());
        let mut mount = Some(bind(&first));
        let mut served = Served::at(point.clone()).await;
        let (root, file) = (served.handle("").await, served.handle("f").await);
        let mut swap = |storage| {
            mount = None;
            mount = Some(bind(storage));
        };
        served.crash(|| swap(&second)).await;
        assert_ne!(served.handle("").await, root);
        assert_ne!(served.handle("f").await, file);
        assert_eq!(served.read(&file).await, Err(Status::STALE));
        served.crash(|| swap(&first)).await;
        assert_eq!(served.read(&file).await.unwrap(), "one");
    });
}

/// Without root the server cannot read the superblock, and knows an image by its entries.
#[tokio::test]
#[ignore = "needs root"]
async fn a_mount_inside_an_image_does_not_make_it_another() {
    let image = |text| {
        Storage::with(Squashfs, "", |top| {
            fill(top, &["d/inner", "f"]);
            fs::write(top.join("d/inner"), text).unwrap();
            for path in ["d/inner", "d", "f", ""] {
                let file = fs::File::open(top.join(path)).unwrap();
                file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
            }
        })
    };
    let (first, second) = (image("one"), image("two"));
    let cover = || Mount::tmpfs(first.path().join("d"));
    let mut mount = Some(cover());
    let mut served = Served::start(Setup {
        user: Some(USER),
        ..Setup::existing(first.path())
    })
    .await;
    let file = served.handle("f").await;
    served.crash(|| mount = None).await;
    assert_eq!(served.read(&file).await.unwrap(), "f");
    served.crash(|| mount = Some(cover())).await;
    assert_eq!(served.read(&file).await.unwrap(), "f");

    let source = second.path().display().to_string();
    let swap = || {
        mount = None;
        mount = Some(Mount::new(&["--bind", &source], first.path()));
    };
    served.crash(swap).await;
    assert_eq!(served.read(&file).await, Err(Status::STALE));
}

#[test]
#[ignore = "needs root"]
fn a_handle_survives_a_copy_up() {
    // Before Linux 6.6, overlayfs gives no handle of any kind.
    let old_kernel = "strace -D -f -o /dev/null --seccomp-bpf -e trace=name_to_handle_at \
        -e inject=name_to_handle_at:error=EOPNOTSUPP";
    on_each(
        &[(Overlayfs, ""), (Overlayfs, old_kernel)],
        async |kind, wrapper| {
            let storage = Storage::with(kind, "", |lower| fill(lower, &["top/d/a", "top/d/b"]));
            let at = |path| storage.path().join("top").join(path);
            let mut served = Served::start(Setup {
                user: None,
                wrapper: wrapper.split_whitespace().map(Into::into).collect(),
                ..Setup::existing(at(""))
            })
            .await;
            let directory = served.handle("d").await;
            let (a, b) = (served.handle("d/a").await, served.handle("d/b").await);
            let write = served
                .client
                .write(&a, StateId::ANONYMOUS, 0, "new", Stability::FileSync);
            write.await.unwrap();
            assert_eq!(served.handle("d/a").await, a);
            served
                .crash(|| {
                    fs::rename(at("d/b"), at("c")).unwrap();
                    fs::write(at("c"), "local").unwrap();
                    storage.drop_caches();
                })
                .await;
            assert_eq!(served.read(&a).await.unwrap(), "new/d/a");
            assert_eq!(served.read(&b).await.unwrap(), "local");
            assert_eq!(served.handle("d").await, directory);
        },
    );
}

#[tokio::test]
#[ignore = "needs root"]
async fn the_handle_of_a_removed_lower_file_is_stale_unless_it_has_another_name() {
    let storage = Storage::with(Overlayfs, "", |lower| {
        fill(lower, &["d/only", "first"]);
        fs::hard_link(lower.join("first"), lower.join("second")).unwrap();
    });
    let served = Served::at(storage.path()).await;
    let (directory, only) = (served.handle("d").await, served.handle("d/only").await);
    let linked = served.handle("first").await;
    fs::remove_dir_all(storage.path().join("d")).unwrap();
    fs::remove_file(storage.path().join("first")).unwrap();
    for file in [&only, &directory] {
        let attributes = served.client.getattr(file, &[attr::SIZE]).await;
        assert_eq!(attributes.status(), Status::STALE);
    }
    assert_eq!(served.read(&linked).await.unwrap(), "first");
}

#[tokio::test]
#[ignore = "needs root"]
async fn on_an_overlay_a_handle_outlives_a_name_that_a_client_removes() {
    let storage = Storage::new(Overlayfs);
    fill(&storage.path(), &["first"]);
    fs::hard_link(storage.path().join("first"), storage.path().join("second")).unwrap();
    let served = Served::at(storage.path()).await;
    let (root, file) = (served.handle("").await, served.handle("first").await);
    served.client.remove(&root, "first").await.unwrap();
    assert_eq!(served.read(&file).await.unwrap(), "first");
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_refused_open_does_not_make_a_file_outlive_its_name() {
    let storage = Storage::with(Overlayfs, "", |lower| fill(lower, &["f"]));
    let served = Served::at(storage.path()).await;
    let (root, file) = (served.handle("").await, served.handle("f").await);
    let mut owner = served.client.as_user(USER, USER).open_owner("refused");
    let refused = owner.open(&root, "f", Open::write()).await;
    assert_eq!(refused.status(), Status::ACCESS);
    fs::remove_file(storage.path().join("f")).unwrap();
    assert_eq!(served.read(&file).await, Err(Status::STALE));
}

/// As on a live system. Each image numbers its files from 1, and so does tmpfs.
#[tokio::test]
#[ignore = "needs root"]
async fn handles_last_on_an_overlay_whose_layers_share_inode_numbers() {
    let images = ["top/a/f", "top/b/f"].map(|it| {
        Storage::with(Squashfs, "", |top| {
            fill(top, &[it]);
            let directory = fs::File::open(top.join(it).parent().unwrap()).unwrap();
            directory
                .set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(1))
                .unwrap();
        })
    });
    let home = Storage::new(Tmpfs);
    let [upper, work, point] = ["upper", "work", "point"].map(|name| home.path().join(name));
    fill(&upper, &["top/c/f"]);
    fs::create_dir(&work).unwrap();
    let options = format!(
        "xino=off,lowerdir={}:{},upperdir={},workdir={}",
        images[0].path().display(),
        images[1].path().display(),
        upper.display(),
        work.display()
    );
    let overlay = || Mount::new(&["-t", "overlay", "-o", &options, "overlay"], point.clone());
    let mut mount = Some(overlay());
    let mut served = Served::at(point.join("top")).await;
    let mut known = Vec::new();
    for path in ["a/f", "b/f", "c/f", "a", "b", "c"] {
        let file = served.handle(path).await;
        known.push((path, served.fileid(&file).await, file));
    }
    let remount = || {
        fs::write(point.join("top/a/f"), "copied up").unwrap();
        mount = None;
        mount = Some(overlay());
    };
    served.crash(remount).await;
    for (path, fileid, file) in known.iter().rev() {
        assert_eq!(served.fileid(file).await, *fileid, "{path}");
        assert_eq!(served.handle(path).await, *file, "{path}");
    }
    for (text, (.., file)) in ["copied up", "top/b/f", "top/c/f"].iter().zip(&known) {
        assert_eq!(served.read(file).await.as_deref(), Ok(*text));
    }
}

#[tokio::test]
async fn a_file_is_found_at_any_depth() {
    let mut served = Served::without_root().await;
    let flags = OFlags::PATH | OFlags::DIRECTORY;
    let top = rustix::fs::open(served.server.path(""), flags, Mode::empty()).unwrap();
    let mut deepest = top.try_clone().unwrap();
    for _ in 0..2100 {
        rustix::fs::mkdirat(&deepest, "down", Mode::from_raw_mode(0o755)).unwrap();
        deepest = rustix::fs::openat(&deepest, "down", flags, Mode::empty()).unwrap();
    }
    served.server.write_file("f", "deep");
    let file = served.handle("f").await;
    let sink = || rustix::fs::renameat(&top, "f", &deepest, "f").unwrap();
    served.crash(sink).await;
    assert_eq!(served.read(&file).await.unwrap(), "deep");
    served.let_go().await;
    assert_eq!(served.read(&file).await.unwrap(), "deep");
    // `remove_dir_all` would need a descriptor for each level.
    nfs4_tests::run(
        std::process::Command::new("rm")
            .arg("-r")
            .arg(served.server.path("down")),
    );
}

/// Calls `step` with a count, over and over, until the returned function is called.
fn keep_doing(step: impl Fn(usize) + Send + 'static) -> impl FnOnce() {
    let is_over = std::sync::Arc::new(AtomicBool::new(false));
    let flag = is_over.clone();
    let thread = thread::spawn(move || (0..).take_while(|_| !flag.load(Relaxed)).for_each(step));
    move || {
        is_over.store(true, Relaxed);
        thread.join().unwrap();
    }
}

#[tokio::test]
async fn files_that_keep_moving_are_found_and_a_removed_one_goes_stale_meanwhile() {
    let mut served = Served::without_root().await;
    let top = served.server.path("");
    for directory in 0..40 {
        let path = format!("{directory}/x");
        fill(&top, &[&path]);
    }
    let names: Vec<_> = (0..20).map(|n| format!("0/job/{n}")).collect();
    fill(&top, &names.iter().map(String::as_str).collect::<Vec<_>>());
    fill(&top, &["0/single", "removed"]);
    let mut files = Vec::new();
    for path in names.iter().map(String::as_str).chain(["0/single"]) {
        files.push((path, served.handle(path).await));
    }
    let removed = served.handle("removed").await;
    served
        .crash(|| fs::remove_file(top.join("removed")).unwrap())
        .await;

    let stop = keep_doing(move |count| {
        for name in ["job", "single"] {
            let at = |count: usize| top.join(format!("{}/{name}", count * 7 % 40));
            fs::rename(at(count), at(count + 1)).unwrap();
        }
        thread::sleep(Duration::from_micros(200));
    });
    let mut outcomes = Vec::new();
    for (_, file) in &files {
        outcomes.push(served.read(file).await);
    }
    let of_removed = served.read(&removed).await;
    stop();
    for ((path, _), outcome) in files.iter().zip(outcomes) {
        assert_eq!(outcome.as_deref(), Ok(*path));
    }
    assert_eq!(of_removed, Err(Status::STALE));
}

#[tokio::test]
async fn a_file_that_comes_back_is_not_stale() {
    let mut served = Served::without_root().await;
    fill(&served.server.path(""), &["a/f", "b/g"]);
    let (f, g) = (served.handle("a/f").await, served.handle("b/g").await);
    let (inside, outside) = (served.server.path("a/f"), served.server.path("../f"));
    let (b, user) = (served.server.path("b"), served.server.setup.user);
    let set_mode = |mode| fs::set_permissions(&b, fs::Permissions::from_mode(mode)).unwrap();
    served
        .crash(|| {
            fs::rename(&inside, &outside).unwrap();
            chown(&b, user, user).unwrap();
            set_mode(0);
        })
        .await;
    for file in [&f, &g, &f] {
        assert_eq!(served.read(file).await, Err(Status::STALE));
    }
    set_mode(0o755);
    fs::rename(&outside, b.join("back")).unwrap();
    assert_eq!(served.read(&f).await.unwrap(), "a/f");
    assert_eq!(served.read(&g).await.unwrap(), "b/g");
}

#[test]
#[ignore = "needs root"]
fn a_directory_keeps_its_handle_when_another_takes_its_name() {
    on_each(&[(Mergerfs, ""), (Bindfs, "")], async |kind, options| {
        let storage = Storage::with(kind, options, |top| fill(top, &["logs/today"]));
        let served = Served::at(storage.path()).await;
        let old = served.handle("logs").await;
        fs::rename(storage.path().join("logs"), storage.path().join("old")).unwrap();
        fs::create_dir(storage.path().join("logs")).unwrap();
        let new = served.handle("logs").await;
        assert_ne!(new, old);
        for forgets in [false, true] {
            if forgets {
                served.let_go().await;
                storage.drop_caches();
            }
            served.client.lookup(&old, "today").await.unwrap();
            let missing = served.client.lookup(&new, "today").await;
            assert_eq!(missing.status(), Status::NOENT);
        }
    });
}
