//! Rules that CREATE, LINK, REMOVE and RENAME share.

use nfs4_client::{Outcome, Result, op};
use nfs4_tests::{Fixture, Setup, in_every_minor};
use nfs4_wire::{CreateKind, CreateResult, Status, attr};

in_every_minor!(
    changes_need_write_permission,
    change_info_forms_an_unbroken_chain,
    rename_and_link_need_a_saved_handle,
);

/// RFC 7530 section 13.2 and RFC 8881 section 15.2 list no PERM for these.
#[tokio::test]
#[ignore = "needs root"]
async fn a_sticky_directory_refuses_with_access() -> Result<()> {
    for minor in 0..=2 {
        let fixture = Fixture::with(Setup::privileged(), minor).await?;
        fixture.server.chmod("", 0o1777);
        let (user, root) = (fixture.client.as_user(1234, 1234), &fixture.root);
        assert_eq!(user.remove(root, "file").await.status(), Status::ACCESS);
        assert_eq!(
            user.rename(root, "file", root, "new").await.status(),
            Status::ACCESS
        );
    }
    Ok(())
}

async fn changes_need_write_permission(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    fixture.server.write_file("dir/old", "");
    fixture.server.chmod("dir", 0o555);
    let user = fixture.client.as_user(1234, 1234);
    assert_eq!(
        user.mkdir(&fixture.dir, "new", 0o755).await.status(),
        Status::ACCESS
    );
    assert_eq!(
        user.create_file(&fixture.dir, "new", 0o644).await.status(),
        Status::ACCESS
    );
    assert_eq!(
        user.remove(&fixture.dir, "old").await.status(),
        Status::ACCESS
    );
    assert_eq!(
        user.rename(&fixture.dir, "old", &fixture.dir, "new")
            .await
            .status(),
        Status::ACCESS
    );
    fixture.server.chmod("dir", 0o755);
    Ok(())
}

async fn change_info_forms_an_unbroken_chain(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let (client, dir) = (&fixture.client, &fixture.dir);
    let mut change = client.getattr(dir, &[attr::CHANGE]).await?.change.unwrap();
    let mkdir = op::create("a", CreateKind::Directory, op::mode(0o755));
    let steps = [
        fixture
            .on(dir, mkdir)
            .await?
            .get::<CreateResult>()?
            .change_info,
        client.link(&fixture.file, dir, "b").await?,
        client.rename(dir, "b", dir, "c").await?.target,
        client.remove(dir, "c").await?,
    ];
    for step in steps {
        assert!(
            step.atomic && step.before == change && step.after != change,
            "{steps:?}"
        );
        change = step.after;
    }
    assert_eq!(
        client.getattr(dir, &[attr::CHANGE]).await?.change,
        Some(change)
    );
    Ok(())
}

async fn rename_and_link_need_a_saved_handle(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    assert_eq!(
        fixture
            .on(&fixture.root, op::rename("file", "new"))
            .await
            .status(),
        Status::NOFILEHANDLE
    );
    assert_eq!(
        fixture.on(&fixture.root, op::link("new")).await.status(),
        Status::NOFILEHANDLE
    );
    Ok(())
}
