//! GETATTR, SETATTR, VERIFY, NVERIFY and ACCESS.

use std::collections::HashSet;
use std::fs::{self, File, FileTimes};
use std::os::unix::fs::{MetadataExt, symlink};
use std::time::{Duration, UNIX_EPOCH};

use nfs4_client::{Outcome, Result, op};
use nfs4_tests::{Mount, Scene, Setup, Storage, StorageKind, in_every_minor};
use nfs4_wire::flags::access;
use nfs4_wire::{
    AllocateArgs, Attributes, Bitmap, CopyArgs, CopyRequirements, FileType, NVerifyArgs, SetTime,
    Stability, StateId, Status, Time, VerifyArgs, attr,
};

in_every_minor!(
    getattr_agrees_with_stat,
    every_supported_attribute_can_be_read,
    getattr_leaves_out_what_is_unsupported,
    getattr_of_a_write_only_attribute_is_inval,
    the_lease_time_is_the_flag_s,
    every_write_moves_the_change_attribute,
    local_changes_show_at_once,
    setattr_sets_the_mode,
    setattr_shrinks_and_extends,
    a_time_set_with_a_size_is_kept,
    too_many_nanoseconds_are_inval,
    a_directory_has_no_size_to_set,
    setattr_of_a_read_only_attribute_is_inval,
    setattr_of_an_unsupported_attribute_changes_nothing,
    an_unknown_owner_is_badowner,
    verify_passes_only_equal_values,
    nverify_passes_only_different_values,
    access_follows_the_mode,
    #[ignore = "needs root"]
    only_the_owner_sets_the_mode,
    #[ignore = "needs root"]
    ids_without_a_name_stay_numbers,
);

fn size(size: u64) -> Attributes {
    Attributes {
        size: Some(size),
        ..Attributes::default()
    }
}

fn mode(mode: u32) -> Attributes {
    Attributes {
        mode: Some(mode),
        ..Attributes::default()
    }
}

fn modified(seconds: i64, nanoseconds: u32) -> Attributes {
    let time = SetTime::ClientTime(Time {
        seconds,
        nanoseconds,
    });
    Attributes {
        time_modify_set: Some(time),
        ..Attributes::default()
    }
}

async fn getattr_agrees_with_stat(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    let wanted = [
        attr::TYPE,
        attr::SIZE,
        attr::FILEID,
        attr::MODE,
        attr::OWNER,
        attr::OWNER_GROUP,
        attr::TIME_MODIFY,
    ];
    let local = scene.metadata("file");
    let expected = Attributes {
        file_type: Some(FileType::REGULAR),
        size: Some(10),
        fileid: Some(local.ino()),
        mode: Some(0o644),
        owner: Some(local.uid().to_string().into()),
        owner_group: Some(local.gid().to_string().into()),
        time_modify: Some(Time {
            seconds: local.mtime(),
            nanoseconds: local.mtime_nsec() as u32,
        }),
        ..Attributes::default()
    };
    assert_eq!(scene.client.getattr(&scene.file, &wanted).await?, expected);
    Ok(())
}

async fn every_supported_attribute_can_be_read(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    let supported = scene
        .client
        .getattr(&scene.root, &[attr::SUPPORTED_ATTRS])
        .await?
        .supported_attrs
        .unwrap();
    let required: Bitmap = (attr::SUPPORTED_ATTRS..=attr::RDATTR_ERROR).collect();
    assert!(required.with(attr::FILEHANDLE).is_subset(supported));
    let write_only = [
        attr::TIME_ACCESS_SET,
        attr::TIME_MODIFY_SET,
        attr::MODE_SET_MASKED,
        attr::MODE_UMASK,
        attr::TIME_DELEG_ACCESS,
        attr::TIME_DELEG_MODIFY,
    ];
    let readable = supported - Bitmap::of(&write_only);
    let wanted: Vec<_> = readable.iter().collect();
    for file in [&scene.root, &scene.file] {
        assert_eq!(
            scene.client.getattr(file, &wanted).await?.bitmap(),
            readable
        );
    }
    Ok(())
}

async fn getattr_leaves_out_what_is_unsupported(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    assert_eq!(
        scene
            .client
            .getattr(&scene.file, &[attr::SIZE, attr::MIMETYPE])
            .await?,
        size(10)
    );
    Ok(())
}

async fn getattr_of_a_write_only_attribute_is_inval(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    assert_eq!(
        scene
            .client
            .getattr(&scene.file, &[attr::TIME_MODIFY_SET])
            .await
            .status(),
        Status::INVAL
    );
    Ok(())
}

async fn the_lease_time_is_the_flag_s(minor: u32) -> Result<()> {
    let scene = Scene::with(Setup::default().flag("--lease", "123"), minor).await?;
    assert_eq!(
        scene
            .client
            .getattr(&scene.root, &[attr::LEASE_TIME])
            .await?
            .lease_time,
        Some(123)
    );
    Ok(())
}

async fn every_write_moves_the_change_attribute(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    let mut seen = HashSet::new();
    for _ in 0..100 {
        scene.write(&scene.file, StateId::ANONYMOUS).await?;
        assert!(
            seen.insert(
                scene
                    .client
                    .getattr(&scene.file, &[attr::CHANGE])
                    .await?
                    .change
            )
        );
    }
    Ok(())
}

async fn local_changes_show_at_once(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    assert_eq!(
        scene.client.getattr(&scene.file, &[attr::SIZE]).await?,
        size(10)
    );
    scene.server.write_file("file", "new");
    assert_eq!(
        scene.client.getattr(&scene.file, &[attr::SIZE]).await?,
        size(3)
    );
    std::fs::remove_file(scene.server.path("file")).unwrap();
    assert_eq!(
        scene.client.lookup(&scene.root, "file").await.status(),
        Status::NOENT
    );
    Ok(())
}

async fn setattr_sets_the_mode(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    assert_eq!(
        scene.client.setattr(&scene.file, &mode(0o751)).await?,
        Bitmap::of(&[attr::MODE])
    );
    assert_eq!(scene.mode("file"), 0o751);
    Ok(())
}

async fn setattr_shrinks_and_extends(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    scene.client.setattr(&scene.file, &size(2)).await?;
    scene.client.setattr(&scene.file, &size(4)).await?;
    assert_eq!(scene.contents("file"), "01\0\0");
    Ok(())
}

async fn a_time_set_with_a_size_is_kept(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    let both = Attributes {
        size: Some(1),
        ..modified(1_000_000, 7)
    };
    scene.client.setattr(&scene.file, &both).await?;
    let local = scene.metadata("file");
    assert_eq!(
        (local.len(), local.mtime(), local.mtime_nsec()),
        (1, 1_000_000, 7)
    );
    Ok(())
}

async fn too_many_nanoseconds_are_inval(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    assert_eq!(
        scene
            .client
            .setattr(&scene.file, &modified(0, 1_000_000_000))
            .await
            .status(),
        Status::INVAL
    );
    Ok(())
}

async fn a_directory_has_no_size_to_set(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    assert_eq!(
        scene.client.setattr(&scene.dir, &size(0)).await.status(),
        Status::ISDIR
    );
    Ok(())
}

async fn setattr_of_a_read_only_attribute_is_inval(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    let fileid = Attributes {
        fileid: Some(1),
        ..Attributes::default()
    };
    assert_eq!(
        scene.client.setattr(&scene.file, &fileid).await.status(),
        Status::INVAL
    );
    Ok(())
}

async fn setattr_of_an_unsupported_attribute_changes_nothing(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    let both = Attributes {
        mimetype: Some("text/plain".into()),
        ..size(0)
    };
    assert_eq!(
        scene.client.setattr(&scene.file, &both).await.status(),
        Status::ATTRNOTSUPP
    );
    assert_eq!(scene.contents("file"), Scene::TEXT);
    Ok(())
}

async fn an_unknown_owner_is_badowner(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    let owner = Attributes {
        owner: Some("no such user@example.invalid".into()),
        ..Attributes::default()
    };
    assert_eq!(
        scene.client.setattr(&scene.file, &owner).await.status(),
        Status::BADOWNER
    );
    Ok(())
}

async fn only_the_owner_sets_the_mode(minor: u32) -> Result<()> {
    let scene = Scene::with(Setup::privileged(), minor).await?;
    assert_eq!(
        scene
            .client
            .as_user(1234, 1234)
            .setattr(&scene.file, &mode(0o777))
            .await
            .status(),
        Status::PERM
    );
    Ok(())
}

async fn ids_without_a_name_stay_numbers(minor: u32) -> Result<()> {
    let scene = Scene::with(Setup::privileged(), minor).await?;
    let ids = Attributes {
        owner: Some("54321".into()),
        owner_group: Some("54322".into()),
        ..Attributes::default()
    };
    scene.client.setattr(&scene.file, &ids).await?;
    let local = scene.metadata("file");
    assert_eq!((local.uid(), local.gid()), (54321, 54322));
    assert_eq!(
        scene
            .client
            .getattr(&scene.file, &[attr::OWNER, attr::OWNER_GROUP])
            .await?,
        ids
    );
    Ok(())
}

async fn verify_passes_only_equal_values(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    let verify = |bytes| VerifyArgs {
        attrs: size(bytes).to_fattr(),
    };
    assert_eq!(scene.on(&scene.file, verify(10)).await.status(), Status::OK);
    assert_eq!(
        scene.on(&scene.file, verify(11)).await.status(),
        Status::NOT_SAME
    );
    Ok(())
}

async fn nverify_passes_only_different_values(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    let nverify = |bytes| NVerifyArgs {
        attrs: size(bytes).to_fattr(),
    };
    assert_eq!(
        scene.on(&scene.file, nverify(11)).await.status(),
        Status::OK
    );
    assert_eq!(
        scene.on(&scene.file, nverify(10)).await.status(),
        Status::SAME
    );
    Ok(())
}

async fn access_follows_the_mode(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    let (user, write) = (
        scene.client.as_user(1234, 1234),
        access::MODIFY | access::EXTEND,
    );
    let asked = access::READ | write | access::EXECUTE;
    for (mode, granted) in [
        (0o000, 0),
        (0o444, access::READ),
        (0o222, write),
        (0o777, asked),
    ] {
        scene.server.chmod("file", mode);
        let result = user.access(&scene.file, asked).await?;
        assert_eq!(
            (result.supported, result.access),
            (asked, granted),
            "{mode:o}"
        );
    }
    Ok(())
}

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
async fn what_is_said_of_an_empty_file_system_is_what_it_then_does() -> Result<()> {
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
    let scene = Scene::with(Setup::existing(storage.path()), 2).await?;
    let (client, file, stateid) = (&scene.client, &scene.file, StateId::ANONYMOUS);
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
    assert_eq!(scene.on(file, allocate).await.status(), Status::FBIG);
    scene.server.write_file("source", "x");
    let source = client.lookup(&scene.root, "source").await?;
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
