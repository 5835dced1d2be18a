//! The attributes that describe a file system agree with its behaviour.

use std::fs::{self, File, FileTimes};
use std::os::unix::fs::{MetadataExt, symlink};
use std::time::{Duration, UNIX_EPOCH};

use nfs4_client::{Outcome, Result, op};
use nfs4_tests::attributes::size;
use nfs4_tests::{Fixture, Mount, Setup, Storage, StorageKind};
use nfs4_wire::{AllocateArgs, CopyArgs, CopyRequirements, Stability, StateId, Status, attr};

const OF_FILE_SYSTEM: &[u32] = &[
    attr::SUPPORTED_ATTRS,
    attr::LINK_SUPPORT,
    attr::SYMLINK_SUPPORT,
    attr::ACLSUPPORT,
    attr::CANSETTIME,
    attr::CASE_INSENSITIVE,
    attr::CASE_PRESERVING,
    attr::FILES_TOTAL,
    attr::HOMOGENEOUS,
    attr::MAXFILESIZE,
    attr::MAXLINK,
    attr::MAXNAME,
    attr::NO_TRUNC,
    attr::SPACE_TOTAL,
    attr::TIME_DELTA,
    attr::CLONE_BLKSIZE,
    attr::XATTR_SUPPORT,
];

#[tokio::test]
#[ignore = "needs root"]
async fn the_attributes_of_an_empty_file_system_match_its_behaviour() -> Result<()> {
    use StorageKind::*;
    for kind in [
        Ext4, Xfs, Btrfs, Tmpfs, Overlayfs, Bindfs, Mergerfs, Exfat, Ntfs, Zfs,
    ] {
        let storage = Storage::new(kind);
        let server = Setup::existing(storage.path()).start();
        let client = server.client(2).await;
        let said = client
            .getattr(&client.root().await?, OF_FILE_SYSTEM)
            .await?;

        let at = |name: &str| storage.path().join(name);
        let file = File::create(at("file")).unwrap();
        let agrees = |said: Option<bool>, done: bool| assert_eq!(said, Some(done), "{kind:?}");
        agrees(said.case_insensitive, at("FILE").exists());
        agrees(
            said.link_support,
            fs::hard_link(at("file"), at("link")).is_ok(),
        );
        agrees(said.symlink_support, symlink("file", at("symlink")).is_ok());
        let flags = rustix::fs::XattrFlags::empty();
        let stored = rustix::fs::setxattr(at("file"), "user.key", b"value", flags);
        agrees(said.xattr_support, stored.is_ok());
        assert!(kind != Exfat || said.aclsupport == Some(0));

        let fraction = 999_999_999;
        let time = UNIX_EPOCH + Duration::new(1_000_000_000, fraction);
        let times = FileTimes::new().set_accessed(time).set_modified(time);
        file.set_times(times).unwrap();
        let kept = at("file").metadata().unwrap().mtime_nsec();
        let step = said.time_delta.unwrap();
        let step = step.seconds * 1_000_000_000 + i64::from(step.nanoseconds);
        // zfs-fuse stamps nanoseconds, but drops those of a time that it is given.
        assert!(
            kind == Zfs || kept + step - 1 == i64::from(fraction),
            "{kind:?}: {kept}"
        );

        // Extending a file without holes would fill the disk.
        if ![Exfat, Ntfs, Zfs].contains(&kind) {
            let limit = said.maxfilesize.unwrap();
            assert!(file.set_len(limit).is_ok(), "{kind:?}: {limit}");
            assert!(file.set_len(limit + 1).is_err(), "{kind:?}: {limit}");
        }
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn nothing_reaches_beyond_maxfilesize() -> Result<()> {
    let storage = Storage::new(StorageKind::Ext4);
    let fixture = Fixture::with(Setup::existing(storage.path()), 2).await?;
    let (client, file, stateid) = (&fixture.client, &fixture.file, StateId::ANONYMOUS);
    let limit = client.getattr(file, &[attr::MAXFILESIZE]).await?;
    let limit = limit.maxfilesize.unwrap();
    assert_eq!(limit, (16 << 40) - 4096);

    let write = |offset| client.write(file, stateid, offset, "x", Stability::Unstable);
    assert_eq!(write(limit).await.status(), Status::FBIG);
    assert_eq!(
        client.setattr(file, &size(limit + 1)).await.status(),
        Status::FBIG
    );
    let allocate = AllocateArgs {
        stateid,
        offset: limit,
        length: 1,
    };
    assert_eq!(fixture.on(file, allocate).await.status(), Status::FBIG);
    fixture.server.write_file("source", "x");
    let source = client.lookup(&fixture.root, "source").await?;
    let copy = CopyArgs {
        source_stateid: stateid,
        target_stateid: stateid,
        source_offset: 0,
        target_offset: limit,
        count: 1,
        requirements: CopyRequirements::default(),
        source_servers: Vec::new(),
    };
    let ops = [
        op::put_fh(&source),
        nfs4_wire::Op::SaveFh,
        op::put_fh(file),
        copy.into(),
    ];
    assert_eq!(client.run(ops).await.status(), Status::FBIG);
    assert_eq!(write(limit - 1).await?.count, 1);
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_listing_describes_the_file_system_of_each_entry() -> Result<()> {
    use StorageKind::*;
    let storages = [Ext4, Exfat, Squashfs].map(Storage::new);
    let top = Storage::new(Tmpfs);
    let _mounts = [0, 1, 2].map(|index| {
        let source = storages[index].path();
        let point = top.path().join(index.to_string());
        Mount::new(&["--bind", source.to_str().unwrap()], point)
    });
    let server = Setup::existing(top.path()).options("crossmnt").start();
    let client = server.client(2).await;
    let root = client.root().await?;
    let mut entries = client.readdir(&root, OF_FILE_SYSTEM).await?;
    entries.sort_by_key(|entry| entry.name.clone());
    for entry in &entries {
        let file = client.lookup(&root, &entry.name).await?;
        assert_eq!(
            entry.attributes,
            client.getattr(&file, OF_FILE_SYSTEM).await?
        );
    }
    assert_eq!(entries[0].attributes.maxlink, Some(65_000));
    assert_eq!(entries[1].attributes.case_insensitive, Some(true));
    assert_eq!(entries[2].attributes.cansettime, Some(false));
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_name_shows_whether_a_file_system_ignores_case() -> Result<()> {
    use StorageKind::{Exfat, Ntfs};
    for (kind, names, expected) in [
        (Ntfs, &["a", "A"][..], false),
        (Ntfs, &["a"], false),
        (Exfat, &["a"], true),
    ] {
        let storage = Storage::new(kind);
        for name in names {
            fs::write(storage.path().join(name), "").unwrap();
        }
        let server = Setup::existing(storage.path()).start();
        let client = server.client(2).await;
        let said = client
            .getattr(&client.root().await?, OF_FILE_SYSTEM)
            .await?;
        assert_eq!(said.case_insensitive, Some(expected));
    }
    Ok(())
}
