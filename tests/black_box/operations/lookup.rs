//! LOOKUP and LOOKUPP, and which names are valid.

use nfs4_client::{Outcome, Result, op};
use nfs4_tests::{Fixture, in_every_minor, parent, serve, walk, with_sessions};
use nfs4_wire::{Op, Status, attr};

in_every_minor!(
    a_missing_name_is_noent,
    a_file_has_no_entries,
    a_symlink_is_never_followed,
    bad_names_are_refused_by_every_operation,
    unusual_names_come_back_unchanged,
    lookup_needs_search_permission,
    lookupp_finds_the_parent,
    lookupp_needs_search_permission_also_at_an_export_s_root,
    lookupp_stops_at_the_root,
);

with_sessions!(names_are_not_promised_to_be_utf8);

async fn a_missing_name_is_noent(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    assert_eq!(
        fixture
            .client
            .lookup(&fixture.root, "absent")
            .await
            .status(),
        Status::NOENT
    );
    Ok(())
}

async fn a_file_has_no_entries(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    assert_eq!(
        fixture.client.lookup(&fixture.file, "name").await.status(),
        Status::NOTDIR
    );
    assert_eq!(
        fixture.on(&fixture.file, Op::LookupP).await.status(),
        Status::NOTDIR
    );
    Ok(())
}

async fn a_symlink_is_never_followed(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    fixture.server.write_file("dir/inner", "");
    assert_eq!(
        fixture.client.lookup(&fixture.link, "inner").await.status(),
        Status::SYMLINK
    );
    assert_eq!(
        fixture.on(&fixture.link, Op::LookupP).await.status(),
        Status::SYMLINK
    );
    Ok(())
}

async fn bad_names_are_refused_by_every_operation(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let long = "n".repeat(256);
    let names = [
        ("", Status::INVAL),
        (".", Status::BADNAME),
        ("..", Status::BADNAME),
        ("dir/new", Status::BADNAME),
        ("a\0b", Status::BADNAME),
        (&long, Status::NAMETOOLONG),
    ];
    let (client, root) = (&fixture.client, &fixture.root);
    for (name, expected) in names {
        let statuses = [
            client.lookup(root, name).await.status(),
            client.mkdir(root, name, 0o755).await.status(),
            client.create_file(root, name, 0o644).await.status(),
            client.remove(root, name).await.status(),
            client.link(&fixture.file, root, name).await.status(),
            client.rename(root, name, root, "new").await.status(),
            client.rename(root, "file", root, name).await.status(),
        ];
        assert_eq!(statuses, [expected; 7], "{name:?}");
    }
    Ok(())
}

async fn unusual_names_come_back_unchanged(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    for name in [&b"caf\xe9"[..], b" \n\\", &[b'n'; 255]] {
        let file = fixture
            .client
            .create_file(&fixture.dir, name, 0o644)
            .await?;
        assert_eq!(fixture.client.lookup(&fixture.dir, name).await?, file);
        assert_eq!(
            fixture.client.readdir(&fixture.dir, &[]).await?[0].name,
            name
        );
        fixture.client.remove(&fixture.dir, name).await?;
    }
    Ok(())
}

async fn lookup_needs_search_permission(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    fixture.server.chmod("dir", 0o600);
    assert_eq!(
        fixture
            .client
            .as_user(1234, 1234)
            .lookup(&fixture.dir, "name")
            .await
            .status(),
        Status::ACCESS
    );
    Ok(())
}

async fn lookupp_finds_the_parent(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let inner = fixture.client.mkdir(&fixture.dir, "inner", 0o755).await?;
    for (child, parent) in [(&inner, &fixture.dir), (&fixture.dir, &fixture.root)] {
        let reply = fixture
            .client
            .run([op::put_fh(child), Op::LookupP, Op::GetFh])
            .await?;
        assert_eq!(&reply.handle()?, parent);
    }
    Ok(())
}

async fn lookupp_needs_search_permission_also_at_an_export_s_root(minor: u32) -> Result<()> {
    let server = serve(&["top/inner"], "$/top *(insecure,no_root_squash)");
    let client = server.client(minor).await;
    for path in ["top/inner", "top"] {
        let directory = walk(&server, &client, path).await?;
        let stranger = client.as_user(1234, 1234);
        server.chmod(path, 0o600);
        let refused = parent(&stranger, &directory).await;
        server.chmod(path, 0o711);
        assert_eq!(refused.status(), Status::ACCESS, "{path}");
        parent(&stranger, &directory).await?;
    }
    Ok(())
}

async fn lookupp_stops_at_the_root(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    assert_eq!(
        fixture.on(&fixture.root, Op::LookupP).await.status(),
        Status::NOENT
    );
    Ok(())
}

/// RFC 8881 section 14.4.
async fn names_are_not_promised_to_be_utf8(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let root = fixture
        .client
        .getattr(&fixture.root, &[attr::FS_CHARSET_CAP])
        .await?;
    assert_eq!(root.fs_charset_cap, Some(0x1));
    Ok(())
}
