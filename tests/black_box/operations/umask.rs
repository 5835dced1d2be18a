//! The `mode_umask` attribute (RFC 8275).

use nfs4_client::{Outcome, Result};
use nfs4_tests::Fixture;
use nfs4_wire::{Attributes, CreateKind, ModeUmask, Status};

#[tokio::test]
async fn a_umask_limits_a_new_mode_and_is_invalid_elsewhere() -> Result<()> {
    let fixture = Fixture::new(2).await?;
    let with = |umask, mode| Attributes {
        mode,
        mode_umask: Some(ModeUmask { mode: 0o777, umask }),
        ..Attributes::default()
    };
    let mkdir = async |attributes: Attributes| {
        fixture
            .client
            .create(
                &fixture.root,
                "new",
                CreateKind::Directory,
                attributes.to_fattr(),
            )
            .await
    };
    assert_eq!(mkdir(with(0o1000, None)).await.status(), Status::INVAL);
    assert_eq!(mkdir(with(0, Some(0o700))).await.status(), Status::INVAL);
    let new = mkdir(with(0o027, None)).await?;
    assert_eq!(fixture.mode("new"), 0o750);
    assert_eq!(
        fixture.client.setattr(&new, &with(0, None)).await.status(),
        Status::INVAL
    );
    Ok(())
}

#[tokio::test]
async fn a_default_acl_overrides_the_umask() -> Result<()> {
    let fixture = Fixture::new(2).await?;
    // Version 2, then user::rwx,group::rwx,other::r-x.
    let acl = [
        2,
        0x7_0001,
        u32::MAX,
        0x7_0004,
        u32::MAX,
        0x5_0020,
        u32::MAX,
    ]
    .map(u32::to_le_bytes)
    .concat();
    let (name, flags) = ("system.posix_acl_default", rustix::fs::XattrFlags::empty());
    rustix::fs::setxattr(fixture.server.path("dir"), name, &acl, flags).unwrap();
    let attributes = Attributes {
        mode_umask: Some(ModeUmask {
            mode: 0o777,
            umask: 0o077,
        }),
        ..Attributes::default()
    };
    fixture
        .client
        .create(
            &fixture.dir,
            "new",
            CreateKind::Directory,
            attributes.to_fattr(),
        )
        .await?;
    assert_eq!(fixture.mode("dir/new"), 0o775);
    Ok(())
}
