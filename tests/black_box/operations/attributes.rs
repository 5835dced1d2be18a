//! GETATTR, SETATTR, VERIFY, NVERIFY and ACCESS.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;

use nfs4_client::{Open, Outcome, Result, op};
use nfs4_tests::attributes::{mode, size};
use nfs4_tests::{Fixture, Setup, in_every_minor};
use nfs4_wire::flags::access;
use nfs4_wire::{
    Attributes, Bitmap, CreateHow, CreateKind, FileType, NVerifyArgs, SetTime, StateId, Status,
    Time, VerifyArgs, attr,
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
    verify_passes_only_equal_values,
    nverify_passes_only_different_values,
    access_follows_the_mode,
    #[ignore = "needs root"]
    only_the_owner_sets_the_mode,
    a_birth_time_is_ignored_and_the_rest_is_set,
);

const THEN: Time = Time {
    seconds: 1_000_000_000,
    nanoseconds: 0,
};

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
    let fixture = Fixture::new(minor).await?;
    let wanted = [
        attr::TYPE,
        attr::SIZE,
        attr::FILEID,
        attr::MODE,
        attr::OWNER,
        attr::OWNER_GROUP,
        attr::TIME_MODIFY,
    ];
    let local = fixture.metadata("file");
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
    assert_eq!(
        fixture.client.getattr(&fixture.file, &wanted).await?,
        expected
    );
    Ok(())
}

async fn every_supported_attribute_can_be_read(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let supported = fixture
        .client
        .getattr(&fixture.root, &[attr::SUPPORTED_ATTRS])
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
    for file in [&fixture.root, &fixture.file] {
        assert_eq!(
            fixture.client.getattr(file, &wanted).await?.bitmap(),
            readable
        );
    }
    Ok(())
}

async fn getattr_leaves_out_what_is_unsupported(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    assert_eq!(
        fixture
            .client
            .getattr(&fixture.file, &[attr::SIZE, attr::MIMETYPE])
            .await?,
        size(10)
    );
    Ok(())
}

async fn getattr_of_a_write_only_attribute_is_inval(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    assert_eq!(
        fixture
            .client
            .getattr(&fixture.file, &[attr::TIME_MODIFY_SET])
            .await
            .status(),
        Status::INVAL
    );
    Ok(())
}

async fn the_lease_time_is_the_flag_s(minor: u32) -> Result<()> {
    let fixture = Fixture::with(Setup::default().flag("--lease", "123"), minor).await?;
    assert_eq!(
        fixture
            .client
            .getattr(&fixture.root, &[attr::LEASE_TIME])
            .await?
            .lease_time,
        Some(123)
    );
    Ok(())
}

async fn every_write_moves_the_change_attribute(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let mut seen = HashSet::new();
    for _ in 0..100 {
        fixture.write(&fixture.file, StateId::ANONYMOUS).await?;
        assert!(
            seen.insert(
                fixture
                    .client
                    .getattr(&fixture.file, &[attr::CHANGE])
                    .await?
                    .change
            )
        );
    }
    Ok(())
}

async fn local_changes_show_at_once(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    assert_eq!(
        fixture.client.getattr(&fixture.file, &[attr::SIZE]).await?,
        size(10)
    );
    fixture.server.write_file("file", "new");
    assert_eq!(
        fixture.client.getattr(&fixture.file, &[attr::SIZE]).await?,
        size(3)
    );
    std::fs::remove_file(fixture.server.path("file")).unwrap();
    assert_eq!(
        fixture.client.lookup(&fixture.root, "file").await.status(),
        Status::NOENT
    );
    Ok(())
}

async fn setattr_sets_the_mode(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    assert_eq!(
        fixture.client.setattr(&fixture.file, &mode(0o751)).await?,
        Bitmap::of(&[attr::MODE])
    );
    assert_eq!(fixture.mode("file"), 0o751);
    Ok(())
}

async fn setattr_shrinks_and_extends(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    fixture.client.setattr(&fixture.file, &size(2)).await?;
    fixture.client.setattr(&fixture.file, &size(4)).await?;
    assert_eq!(fixture.contents("file"), "01\0\0");
    Ok(())
}

async fn a_time_set_with_a_size_is_kept(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let both = Attributes {
        size: Some(1),
        ..modified(1_000_000, 7)
    };
    fixture.client.setattr(&fixture.file, &both).await?;
    let local = fixture.metadata("file");
    assert_eq!(
        (local.len(), local.mtime(), local.mtime_nsec()),
        (1, 1_000_000, 7)
    );
    Ok(())
}

async fn too_many_nanoseconds_are_inval(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    assert_eq!(
        fixture
            .client
            .setattr(&fixture.file, &modified(0, 1_000_000_000))
            .await
            .status(),
        Status::INVAL
    );
    Ok(())
}

async fn a_directory_has_no_size_to_set(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    assert_eq!(
        fixture
            .client
            .setattr(&fixture.dir, &size(0))
            .await
            .status(),
        Status::ISDIR
    );
    Ok(())
}

async fn setattr_of_a_read_only_attribute_is_inval(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let fileid = Attributes {
        fileid: Some(1),
        ..Attributes::default()
    };
    assert_eq!(
        fixture
            .client
            .setattr(&fixture.file, &fileid)
            .await
            .status(),
        Status::INVAL
    );
    Ok(())
}

async fn setattr_of_an_unsupported_attribute_changes_nothing(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let both = Attributes {
        mimetype: Some("text/plain".into()),
        ..size(0)
    };
    assert_eq!(
        fixture.client.setattr(&fixture.file, &both).await.status(),
        Status::ATTRNOTSUPP
    );
    assert_eq!(fixture.contents("file"), Fixture::TEXT);
    Ok(())
}

async fn only_the_owner_sets_the_mode(minor: u32) -> Result<()> {
    let fixture = Fixture::with(Setup::privileged(), minor).await?;
    assert_eq!(
        fixture
            .client
            .as_user(1234, 1234)
            .setattr(&fixture.file, &mode(0o777))
            .await
            .status(),
        Status::PERM
    );
    Ok(())
}

async fn verify_passes_only_equal_values(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let verify = |bytes| VerifyArgs {
        attrs: size(bytes).to_fattr(),
    };
    assert_eq!(
        fixture.on(&fixture.file, verify(10)).await.status(),
        Status::OK
    );
    assert_eq!(
        fixture.on(&fixture.file, verify(11)).await.status(),
        Status::NOT_SAME
    );
    Ok(())
}

async fn nverify_passes_only_different_values(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let nverify = |bytes| NVerifyArgs {
        attrs: size(bytes).to_fattr(),
    };
    assert_eq!(
        fixture.on(&fixture.file, nverify(11)).await.status(),
        Status::OK
    );
    assert_eq!(
        fixture.on(&fixture.file, nverify(10)).await.status(),
        Status::SAME
    );
    Ok(())
}

async fn access_follows_the_mode(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let (user, write) = (
        fixture.client.as_user(1234, 1234),
        access::MODIFY | access::EXTEND,
    );
    let asked = access::READ | write | access::EXECUTE;
    for (mode, granted) in [
        (0o000, 0),
        (0o444, access::READ),
        (0o222, write),
        (0o777, asked),
    ] {
        fixture.server.chmod("file", mode);
        let result = user.access(&fixture.file, asked).await?;
        assert_eq!(
            (result.supported, result.access),
            (asked, granted),
            "{mode:o}"
        );
    }
    Ok(())
}

async fn a_birth_time_is_ignored_and_the_rest_is_set(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let times = Attributes {
        time_create: Some(THEN),
        time_modify_set: Some(SetTime::ClientTime(THEN)),
        ..Attributes::default()
    };
    let set = fixture.client.setattr(&fixture.file, &times).await?;
    assert_eq!(set, Bitmap::of(&[attr::TIME_MODIFY_SET]));
    assert_eq!(fixture.metadata("file").mtime(), THEN.seconds);

    let mut born = Attributes {
        time_create: Some(THEN),
        ..Attributes::default()
    };
    assert_eq!(
        fixture.client.setattr(&fixture.file, &born).await?,
        Bitmap::EMPTY
    );

    born.mode = Some(0o750);
    let attrs = born.to_fattr();
    let mut creates = vec![
        ("unchecked", CreateHow::Unchecked(attrs.clone())),
        ("guarded", CreateHow::Guarded(attrs.clone())),
    ];
    if minor > 0 {
        creates.push(("exclusive", CreateHow::Exclusive41([1; 8], attrs.clone())));
    }
    for (name, how) in creates {
        let (_, file) = fixture
            .open(name, name, Open::write().create_how(how))
            .await?;
        assert!(!file.result.attrs_set.contains(attr::TIME_CREATE));
        assert_eq!(fixture.mode(name), 0o750);
    }
    let mkdir = op::create("made", CreateKind::Directory, attrs);
    fixture.on(&fixture.root, mkdir).await?;
    assert_eq!(fixture.mode("made"), 0o750);
    Ok(())
}
