//! Each change that a `sync` export has answered survives a power cut.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;

use Change::*;
use nfs4_client::op::put_fh;
use nfs4_client::{Client, Open, Result};
use nfs4_tests::{Disk, FileSystem, Setup, sized};
use nfs4_wire::*;
use rustix::fs::{XattrFlags, getxattr, setxattr};
use rustix::io::Errno;
use tokio::task::JoinSet;

const FIRST_UID: u32 = 5000;
const BLOCK: usize = 4096;
const XATTR: &str = "user.key";

#[derive(Clone, Copy, Debug)]
enum Change {
    Create,
    Mkdir,
    Symlink,
    Rename,
    Link,
    Remove,
    SetAttr,
    SetAcl,
    StableWrite,
    Commit,
    Allocate,
    Deallocate,
    CloneRange,
    CommittedCopy,
    SetXattr,
    RemoveXattr,
}

impl Change {
    const DATA: [Self; 3] = [StableWrite, Commit, CommittedCopy];

    /// The kinds of change that only a `sync` export flushes.
    fn metadata(file_system: FileSystem) -> impl Iterator<Item = Self> {
        let can_clone = matches!(file_system, FileSystem::Xfs | FileSystem::Btrfs);
        [
            Create,
            Mkdir,
            Symlink,
            Rename,
            Link,
            Remove,
            SetAttr,
            SetAcl,
            Allocate,
            Deallocate,
            SetXattr,
            RemoveXattr,
        ]
        .into_iter()
        .chain(can_clone.then_some(CloneRange))
    }

    fn minors(self) -> [u32; 3] {
        match self {
            Allocate | Deallocate | CloneRange | CommittedCopy | SetXattr | RemoveXattr => [2; 3],
            _ => [0, 1, 2],
        }
    }

    /// `home` holds the files `from/NAME` and `source`, and the directory `to`.
    async fn make(self, client: &Client, home: &str, name: &str) -> Result<()> {
        let from = client.lookup_path(&format!("{home}/from")).await?;
        let to = client.lookup_path(&format!("{home}/to")).await?;
        let old: FileHandle = client.lookup(&from, name).await?;
        let write = |stable| client.write(&old, StateId::ANONYMOUS, 0, "data", stable);
        let on_old = async |op: Op| client.run([put_fh(&old), op]).await.map(drop);
        let from_source = async |op: Op| {
            let source = client.lookup_path(&format!("{home}/source")).await?;
            client
                .run([put_fh(&source), Op::SaveFh, put_fh(&old), op])
                .await
                .map(drop)
        };
        let (stateid, offset, length) = (StateId::ANONYMOUS, 0, BLOCK as u64);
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
            SetAcl => {
                let ace = Ace {
                    kind: flags::ace_type::ACCESS_ALLOWED,
                    flags: 0,
                    access_mask: flags::ace_mask::READ_DATA,
                    who: "77".into(),
                };
                let attributes = Attributes {
                    acl: Some(vec![ace]),
                    ..Attributes::default()
                };
                client.setattr(&old, &attributes).await.map(drop)
            }
            StableWrite => write(Stability::FileSync).await.map(drop),
            Commit => {
                write(Stability::Unstable).await?;
                client.commit(&old).await.map(drop)
            }
            Allocate => {
                on_old(
                    AllocateArgs {
                        stateid,
                        offset,
                        length,
                    }
                    .into(),
                )
                .await
            }
            Deallocate => {
                on_old(
                    DeallocateArgs {
                        stateid,
                        offset,
                        length,
                    }
                    .into(),
                )
                .await
            }
            CloneRange => {
                let args = CloneArgs {
                    source_stateid: stateid,
                    target_stateid: stateid,
                    source_offset: 0,
                    target_offset: 0,
                    count: 0,
                };
                from_source(args.into()).await
            }
            CommittedCopy => {
                let args = CopyArgs {
                    source_stateid: stateid,
                    target_stateid: stateid,
                    source_offset: 0,
                    target_offset: 0,
                    count: 0,
                    requirements: CopyRequirements::default(),
                    source_servers: Vec::new(),
                };
                from_source(args.into()).await?;
                client.commit(&old).await.map(drop)
            }
            SetXattr => {
                let args = SetXattrArgs {
                    option: SetXattrOption::CREATE,
                    name: "key".into(),
                    value: "value".into(),
                };
                on_old(args.into()).await
            }
            RemoveXattr => on_old(RemoveXattrArgs { name: "key".into() }.into()).await,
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
            SetAcl => getxattr(old_path, "system.posix_acl_access", &mut [0u8; 64]).is_ok(),
            StableWrite | Commit => fs::read(old_path).is_ok_and(|data| data == b"data"),
            Allocate | Deallocate => fs::read(old_path).is_ok_and(|data| data == [0; BLOCK]),
            CloneRange | CommittedCopy => fs::read(old_path).is_ok_and(|data| data == [1; BLOCK]),
            SetXattr => getxattr(old_path, XATTR, &mut [0u8; 8]) == Ok(5),
            RemoveXattr => getxattr(old_path, XATTR, &mut [0u8; 8]) == Err(Errno::NODATA),
        }
    }
}

fn prepare(home: &Path, names: &[String], uid: u32, change: Change) {
    for directory in [home.join("from"), home.join("to")] {
        fs::create_dir_all(&directory).unwrap();
        chown(directory, Some(uid), Some(uid)).unwrap();
    }
    fs::set_permissions(home, Permissions::from_mode(0o755)).unwrap();
    if matches!(change, CloneRange | CommittedCopy) {
        fs::write(home.join("source"), [1; BLOCK]).unwrap();
        chown(home.join("source"), Some(uid), Some(uid)).unwrap();
    }
    for name in names {
        let file = home.join("from").join(name);
        fs::write(&file, "").unwrap();
        match change {
            Deallocate => fs::write(&file, [1; BLOCK]).unwrap(),
            RemoveXattr => setxattr(&file, XATTR, b"value", XattrFlags::CREATE).unwrap(),
            _ => {}
        }
        chown(file, Some(uid), Some(uid)).unwrap();
    }
}

/// Has many users make one kind of change at once, cuts the power, and lists the lost changes. Each
/// kind gets a cut of its own, or another kind's sync would cover for it.
async fn losses(disk: &Disk, options: &str, change: Change) -> Vec<String> {
    let users = FIRST_UID..FIRST_UID + sized(12, 128);
    let names: Vec<_> = (0..sized(3, 10)).map(|n| format!("file{n}")).collect();
    let export = disk.path().join(format!("{options}-{change:?}"));
    for uid in users.clone() {
        prepare(&export.join(uid.to_string()), &names, uid, change);
    }
    let setup = Setup {
        export: export.clone(),
        user: None,
        ..Setup::default()
    };
    let server = setup.options(options).start();
    disk.sync();

    let mut clients = Vec::new();
    for minor in change.minors() {
        clients.push(server.client(minor).await);
    }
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
    for change in Change::metadata(file_system).chain(Change::DATA) {
        lost.extend(losses(&disk, "sync", change).await);
    }
    assert_eq!(lost, [""; 0]);
}

/// The control: it shows that the cut and the check can find a loss of each kind.
async fn async_loses_metadata_alone(file_system: FileSystem) {
    let disk = Disk::new(file_system);
    for change in Change::metadata(file_system) {
        let lost = losses(&disk, "async", change).await;
        assert!(!lost.is_empty(), "no {change:?} was lost");
    }
    for change in Change::DATA {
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
