//! What a `sync` export has answered survives a power cut.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;

use nfs4_client::{Client, Open, Result};
use nfs4_tests::{Disk, FileSystem, Setup, sized};
use nfs4_wire::{Attributes, FileHandle, Stability, StateId};
use tokio::task::JoinSet;

const FIRST_UID: u32 = 5000;

#[derive(Clone, Copy, Debug)]
enum Change {
    Create,
    Mkdir,
    Symlink,
    Rename,
    Link,
    Remove,
    SetAttr,
    StableWrite,
    Commit,
}

use Change::*;

impl Change {
    const METADATA: [Self; 7] = [Create, Mkdir, Symlink, Rename, Link, Remove, SetAttr];

    /// `home` holds the file `from/NAME` and the directory `to`.
    async fn make(self, client: &Client, home: &str, name: &str) -> Result<()> {
        let from = client.lookup_path(&format!("{home}/from")).await?;
        let to = client.lookup_path(&format!("{home}/to")).await?;
        let old: FileHandle = client.lookup(&from, name).await?;
        let write = |stable| client.write(&old, StateId::ANONYMOUS, 0, "data", stable);
        match self {
            Create => {
                let mut owner = client.open_owner(format!("{home}/{name}"));
                let how = Open::write().create_new(0o640);
                owner.open(&to, name, how).await.map(drop)
            }
            Mkdir => client.mkdir(&to, name, 0o750).await.map(drop),
            Symlink => client.symlink(&to, name, "target").await.map(drop),
            Rename => client.rename(&from, name, &to, name).await.map(drop),
            Link => client.link(&old, &to, name).await.map(drop),
            Remove => client.remove(&from, name).await.map(drop),
            SetAttr => {
                let attributes = Attributes {
                    mode: Some(0o604),
                    size: Some(77),
                    ..Attributes::default()
                };
                client.setattr(&old, &attributes).await.map(drop)
            }
            StableWrite => write(Stability::FileSync).await.map(drop),
            Commit => {
                write(Stability::Unstable).await?;
                client.commit(&old).await.map(drop)
            }
        }
    }

    fn survived(self, home: &Path, name: &str, uid: u32) -> bool {
        let (old_path, new_path) = (home.join("from").join(name), home.join("to").join(name));
        let (old, new) = (old_path.symlink_metadata(), new_path.symlink_metadata());
        let new = new.ok().filter(|new| (new.uid(), new.gid()) == (uid, uid));
        match self {
            Create => new.is_some_and(|new| new.mode() == 0o100_640),
            Mkdir => new.is_some_and(|new| new.mode() == 0o040_750),
            Symlink => {
                new.is_some()
                    && new_path
                        .read_link()
                        .is_ok_and(|to| to == Path::new("target"))
            }
            Rename => new.is_some() && old.is_err(),
            Link => new.is_some_and(|new| new.nlink() == 2),
            Remove => old.is_err(),
            SetAttr => old.is_ok_and(|old| (old.mode(), old.len()) == (0o100_604, 77)),
            StableWrite | Commit => fs::read(old_path).is_ok_and(|data| data == b"data"),
        }
    }
}

fn prepare(home: &Path, names: &[String], uid: u32) {
    for directory in [home.join("from"), home.join("to")] {
        fs::create_dir_all(&directory).unwrap();
        chown(directory, Some(uid), Some(uid)).unwrap();
    }
    fs::set_permissions(home, Permissions::from_mode(0o755)).unwrap();
    for name in names {
        let file = home.join("from").join(name);
        fs::write(&file, "").unwrap();
        chown(file, Some(uid), Some(uid)).unwrap();
    }
}

/// Has many users make one kind of change at once, cuts the power, and lists what is lost. Each
/// kind gets a cut of its own, or another kind's sync would cover for it.
async fn losses(disk: &Disk, options: &str, change: Change) -> Vec<String> {
    let users = FIRST_UID..FIRST_UID + sized(12, 128);
    let names: Vec<_> = (0..sized(3, 10)).map(|n| format!("file{n}")).collect();
    let export = disk.path().join(format!("{options}-{change:?}"));
    for uid in users.clone() {
        prepare(&export.join(uid.to_string()), &names, uid);
    }
    let setup = Setup {
        export: export.clone(),
        user: None,
        ..Setup::default()
    };
    let server = setup.options(options).start();
    disk.sync();

    let clients = [
        server.client(0).await,
        server.client(1).await,
        server.client(2).await,
    ];
    let mut tasks = JoinSet::new();
    for (uid, client) in users.clone().zip(clients.iter().cycle()) {
        let (client, names) = (client.as_user(uid, uid), names.clone());
        tasks.spawn(async move {
            for name in names {
                change.make(&client, &uid.to_string(), &name).await.unwrap();
            }
        });
    }
    tasks.join_all().await;

    let missing = || -> Vec<_> {
        let all = users
            .clone()
            .flat_map(|uid| names.iter().map(move |name| (uid, name)));
        all.filter(|&(uid, name)| !change.survived(&export.join(uid.to_string()), name, uid))
            .map(|(uid, name)| format!("{change:?} {uid}/{name}"))
            .collect()
    };
    drop(server);
    assert_eq!(missing(), [""; 0], "not even done before the cut");
    disk.cut_power();
    missing()
}

async fn sync_loses_nothing(file_system: FileSystem) {
    let disk = Disk::new(file_system);
    let mut lost = Vec::new();
    for change in Change::METADATA.into_iter().chain([StableWrite, Commit]) {
        lost.extend(losses(&disk, "sync", change).await);
    }
    assert_eq!(lost, [""; 0]);
}

/// The control: it shows that the cut and the check can find a loss of each kind.
async fn async_loses_metadata_alone(file_system: FileSystem) {
    let disk = Disk::new(file_system);
    for change in Change::METADATA {
        let lost = losses(&disk, "async", change).await;
        assert!(!lost.is_empty(), "no {change:?} was lost");
    }
    for change in [StableWrite, Commit] {
        assert_eq!(losses(&disk, "async", change).await, [""; 0]);
    }
}

macro_rules! on {
    ($($module:ident: $file_system:ident),+) => {$(
        mod $module {
            #[tokio::test]
            #[ignore = "needs root"]
            async fn sync_loses_nothing() {
                super::sync_loses_nothing(super::FileSystem::$file_system).await;
            }

            #[tokio::test]
            #[ignore = "needs root"]
            async fn async_loses_metadata_alone() {
                super::async_loses_metadata_alone(super::FileSystem::$file_system).await;
            }
        }
    )+};
}

on!(ext4: Ext4, ext4_without_journal: Ext4WithoutJournal, xfs: Xfs, btrfs: Btrfs);
