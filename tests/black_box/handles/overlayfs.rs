//! Handles on overlayfs: copy-up, removed lower files, and layers that share inode numbers.

use std::fs;
use std::time::{Duration, SystemTime};

use nfs4_client::{Open, Outcome};
use nfs4_tests::StorageKind::*;
use nfs4_tests::{Mount, Setup, Storage};
use nfs4_wire::{Stability, StateId, Status, attr};

use super::{ServerAndClient, USER, fill, on_each};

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
            let mut served = ServerAndClient::start(Setup {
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
    let served = ServerAndClient::at(storage.path()).await;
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
    let served = ServerAndClient::at(storage.path()).await;
    let (root, file) = (served.handle("").await, served.handle("first").await);
    served.client.remove(&root, "first").await.unwrap();
    assert_eq!(served.read(&file).await.unwrap(), "first");
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_refused_open_does_not_make_a_file_outlive_its_name() {
    let storage = Storage::with(Overlayfs, "", |lower| fill(lower, &["f"]));
    let served = ServerAndClient::at(storage.path()).await;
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
    let mut served = ServerAndClient::at(point.join("top")).await;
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
