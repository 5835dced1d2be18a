//! CREATE.

use nfs4_client::{Outcome, Result, op};
use nfs4_tests::{Fixture, in_every_minor};
use nfs4_wire::{CreateKind, Fattr, FileType, Status, attr};

in_every_minor!(
    create_makes_each_type,
    a_symlink_holds_any_target,
    create_makes_no_regular_file,
    create_replaces_nothing,
    create_needs_a_directory,
);

async fn create_makes_each_type(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    for kind in [CreateKind::Directory, CreateKind::Fifo, CreateKind::Socket] {
        let (name, file_type) = (format!("{kind:?}"), kind.file_type());
        let new = fixture
            .client
            .create(&fixture.root, &name, kind, op::mode(0o773))
            .await?;
        assert_eq!(
            fixture.client.getattr(&new, &[attr::TYPE]).await?.file_type,
            Some(file_type)
        );
        assert_eq!(
            fixture.mode(&name),
            0o773,
            "the server's umask must not apply"
        );
    }
    Ok(())
}

async fn a_symlink_holds_any_target(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    fixture
        .client
        .symlink(&fixture.root, "new", "../no/such file")
        .await?;
    assert_eq!(
        fixture.server.path("new").read_link().unwrap().as_os_str(),
        "../no/such file"
    );
    Ok(())
}

async fn create_makes_no_regular_file(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let kind = CreateKind::Other(FileType::REGULAR);
    assert_eq!(
        fixture
            .client
            .create(&fixture.root, "new", kind, Fattr::default())
            .await
            .status(),
        Status::BADTYPE
    );
    Ok(())
}

async fn create_replaces_nothing(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    assert_eq!(
        fixture
            .client
            .mkdir(&fixture.root, "file", 0o755)
            .await
            .status(),
        Status::EXIST
    );
    assert_eq!(
        fixture
            .client
            .symlink(&fixture.root, "dir", "target")
            .await
            .status(),
        Status::EXIST
    );
    Ok(())
}

async fn create_needs_a_directory(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    assert_eq!(
        fixture
            .client
            .mkdir(&fixture.file, "new", 0o755)
            .await
            .status(),
        Status::NOTDIR
    );
    Ok(())
}
