//! The pseudo file system and nested exports: which exports each client sees, and how it crosses
//! between them.

use std::fs;

use nfs4_client::{Outcome, Result, op};
use nfs4_tests::{names, parent, serve, walk};
use nfs4_wire::{Op, Status, attr};

#[tokio::test]
async fn a_client_sees_only_the_way_to_its_own_exports() -> Result<()> {
    let table = "$/both *(insecure)\n$/far/away 127.0.0.2(insecure)";
    let server = serve(&["both", "far/away", "far/beside", "secret"], table);
    let (one, two) = (server.client_at(1).await, server.client_at(2).await);
    let top = walk(&server, &one, "").await?;
    assert_eq!(names(&one, &top).await?, ["both"]);
    assert_eq!(names(&two, &top).await?, ["both", "far"]);
    assert_eq!(names(&one, &one.root().await?).await?.len(), 1);
    for hidden in ["far", "secret"] {
        assert_eq!(one.lookup(&top, hidden).await.status(), Status::NOENT);
    }
    let far = two.lookup(&top, "far").await?;
    assert_eq!(names(&two, &far).await?, ["away"]);

    for borrowed in [two.lookup(&far, "away").await?, far] {
        assert_eq!(
            one.getattr(&borrowed, &[attr::TYPE]).await.status(),
            Status::ACCESS
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_pseudo_directory_is_a_read_only_file_system_of_its_own() -> Result<()> {
    let mut server = serve(&["a"], "$/a *(rw,insecure,no_root_squash)");
    let client = server.client(1).await;
    let (top, a) = (
        walk(&server, &client, "").await?,
        walk(&server, &client, "a").await?,
    );
    assert_eq!(client.mkdir(&top, "b", 0o755).await.status(), Status::ROFS);
    assert_eq!(client.remove(&top, "a").await.status(), Status::ROFS);
    assert_eq!(client.access(&top, 0x3f).await?.access, 0x03);
    let wanted = [attr::FSID, attr::MODE, attr::SPACE_TOTAL];
    let (outside, inside) = (
        client.getattr(&top, &wanted).await?,
        client.getattr(&a, &wanted).await?,
    );
    assert_eq!(outside.mode, Some(0o555));
    assert_ne!(outside.fsid, inside.fsid);

    assert_eq!(parent(&client, &a).await?, top);
    assert_eq!(
        parent(&client, &client.root().await?).await.status(),
        Status::NOENT
    );
    server.restart();
    assert_eq!(server.client(1).await.lookup(&top, "a").await?, a);
    Ok(())
}

#[tokio::test]
async fn fsid_0_is_the_root_of_the_clients_that_it_names() -> Result<()> {
    let table = "$/root 127.0.0.1(insecure,fsid=0)\n$/other *(insecure)";
    let server = serve(&["root/inside", "other"], table);
    let (one, two) = (server.client_at(1).await, server.client_at(2).await);
    let root = one.root().await?;
    assert_eq!(names(&one, &root).await?, ["inside"]);
    assert_eq!(parent(&one, &root).await.status(), Status::NOENT);
    let other = walk(&server, &two, "other").await?;
    assert_eq!(parent(&one, &other).await.status(), Status::NOENT);
    Ok(())
}

#[tokio::test]
async fn a_nested_export_has_options_of_its_own() -> Result<()> {
    let table =
        "$/outer *(insecure,no_root_squash)\n$/outer/x/inner 127.0.0.2(rw,insecure,no_root_squash)";
    let server = serve(&["outer/x/inner/dir"], table);
    let (one, two) = (server.client_at(1).await, server.client_at(2).await);
    let (through_outer, through_inner) = (
        walk(&server, &one, "outer/x/inner/dir").await?,
        walk(&server, &two, "outer/x/inner/dir").await?,
    );
    // The directory is cached once, but each handle keeps its own export's options.
    let made = two.mkdir(&through_inner, "new", 0o777).await?;
    two.mkdir(&made, "new", 0o777).await?;
    for client in [&one, &two] {
        let seen = client.lookup(&through_outer, "new").await?;
        assert_eq!(
            client.mkdir(&seen, "no", 0o777).await.status(),
            Status::ROFS
        );
    }
    assert_eq!(one.mkdir(&made, "no", 0o777).await.status(), Status::ACCESS);

    let inner = parent(&two, &through_inner).await?;
    let listed = two
        .readdir(&walk(&server, &two, "outer/x").await?, &[attr::FILEHANDLE])
        .await?;
    assert_eq!(listed[0].attributes.filehandle.as_ref(), Some(&inner));
    let out_again = [op::put_fh(&inner), Op::LookupP, op::remove("inner")];
    assert_eq!(two.run(out_again).await.status(), Status::ROFS);
    Ok(())
}

#[tokio::test]
async fn names_do_not_move_between_exports_nor_from_under_one() -> Result<()> {
    let table = "$/a -rw,insecure,no_root_squash *\n$/a/x/b -rw,insecure,no_root_squash *";
    let server = serve(&["a/x/b"], table);
    server.write_file("a/file", "");
    let client = server.client(1).await;
    let (a, b) = (
        walk(&server, &client, "a").await?,
        walk(&server, &client, "a/x/b").await?,
    );
    assert_eq!(
        client.rename(&a, "file", &b, "file").await.status(),
        Status::XDEV
    );
    assert_eq!(
        client
            .link(&client.lookup(&a, "file").await?, &b, "file")
            .await
            .status(),
        Status::XDEV
    );
    assert_eq!(
        client.rename(&a, "x", &a, "y").await.status(),
        Status::ACCESS
    );
    Ok(())
}

#[tokio::test]
async fn lookupp_does_not_follow_a_directory_out_of_its_export() -> Result<()> {
    let server = serve(&["a/moved/below", "secret"], "$/a *(insecure)");
    let client = server.client(1).await;
    let (moved, below) = (
        walk(&server, &client, "a/moved").await?,
        walk(&server, &client, "a/moved/below").await?,
    );
    fs::rename(server.path("a/moved"), server.path("secret/moved")).unwrap();
    for directory in [moved, below] {
        assert_eq!(parent(&client, &directory).await.status(), Status::NOENT);
    }
    Ok(())
}
