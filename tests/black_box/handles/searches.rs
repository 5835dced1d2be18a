//! A server that cannot open files by handle searches for the files that have moved.

use std::os::unix::fs::{PermissionsExt, chown};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{fs, thread};

use nfs4_wire::Status;
use rustix::fs::{Mode, OFlags};

use super::{ServerAndClient, fill};

#[tokio::test]
async fn a_file_is_found_at_any_depth() {
    let mut served = ServerAndClient::without_root().await;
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
    served.wait_until_files_are_closed().await;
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
    let mut served = ServerAndClient::without_root().await;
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
    let mut served = ServerAndClient::without_root().await;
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
