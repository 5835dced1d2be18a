//! Finding files: the handle operations, LOOKUP, LOOKUPP, READLINK and SECINFO.

use nfs4_client::{Outcome, Result, op};
use nfs4_tests::{Scene, in_every_minor, with_sessions};
use nfs4_wire::rpc::AuthFlavor;
use nfs4_wire::{
    Op, SecInfoArgs, SecInfoNoNameArgs, SecInfoNoNameResult, SecInfoResult, SecInfoStyle,
    SecurityFlavor, StateId, Status, attr,
};

use crate::exports::namespace::{parent, serve, walk};

in_every_minor!(
    the_public_handle_is_the_root,
    restorefh_brings_back_the_saved_handle,
    restorefh_needs_a_saved_handle,
    operations_need_a_current_handle,
    a_missing_name_is_noent,
    a_file_has_no_entries,
    a_symlink_is_never_followed,
    bad_names_are_refused_by_every_operation,
    unusual_names_come_back_unchanged,
    lookup_needs_search_permission,
    lookupp_finds_the_parent,
    lookupp_needs_search_permission_also_at_an_export_s_root,
    lookupp_stops_at_the_root,
    readlink_gives_the_target,
    readlink_needs_a_symlink,
    secinfo_offers_auth_sys_first,
    secinfo_consumes_the_handle_in_a_session,
);

with_sessions!(secinfo_no_name_knows_no_parent_of_the_root,);

async fn the_public_handle_is_the_root(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    assert_eq!(
        scene
            .client
            .run([Op::PutPubFh, Op::GetFh])
            .await?
            .handle()?,
        scene.root
    );
    Ok(())
}

async fn restorefh_brings_back_the_saved_handle(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    let ops = [
        op::put_fh(&scene.file),
        Op::SaveFh,
        Op::PutRootFh,
        Op::RestoreFh,
        Op::GetFh,
    ];
    assert_eq!(scene.client.run(ops).await?.handle()?, scene.file);
    Ok(())
}

async fn restorefh_needs_a_saved_handle(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    let expected = scene.by_minor(Status::RESTOREFH, Status::NOFILEHANDLE);
    assert_eq!(
        scene.on(&scene.root, Op::RestoreFh).await.status(),
        expected
    );
    Ok(())
}

async fn operations_need_a_current_handle(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    for op in [
        Op::GetFh,
        Op::SaveFh,
        Op::LookupP,
        Op::ReadLink,
        op::lookup("file"),
        op::remove("file"),
        op::getattr(&[attr::SIZE]),
        op::read(StateId::ANONYMOUS, 0, 1),
        op::commit(),
    ] {
        assert_eq!(
            scene.client.run([op.clone()]).await.status(),
            Status::NOFILEHANDLE,
            "{op:?}"
        );
    }
    Ok(())
}

async fn a_missing_name_is_noent(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    assert_eq!(
        scene.client.lookup(&scene.root, "absent").await.status(),
        Status::NOENT
    );
    Ok(())
}

async fn a_file_has_no_entries(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    assert_eq!(
        scene.client.lookup(&scene.file, "name").await.status(),
        Status::NOTDIR
    );
    assert_eq!(
        scene.on(&scene.file, Op::LookupP).await.status(),
        Status::NOTDIR
    );
    Ok(())
}

async fn a_symlink_is_never_followed(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    scene.server.write_file("dir/inner", "");
    assert_eq!(
        scene.client.lookup(&scene.link, "inner").await.status(),
        Status::SYMLINK
    );
    assert_eq!(
        scene.on(&scene.link, Op::LookupP).await.status(),
        Status::SYMLINK
    );
    Ok(())
}

async fn bad_names_are_refused_by_every_operation(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    let long = "n".repeat(256);
    let names = [
        ("", Status::INVAL),
        (".", Status::BADNAME),
        ("..", Status::BADNAME),
        ("dir/new", Status::BADNAME),
        ("a\0b", Status::BADNAME),
        (&long, Status::NAMETOOLONG),
    ];
    let (client, root) = (&scene.client, &scene.root);
    for (name, expected) in names {
        let statuses = [
            client.lookup(root, name).await.status(),
            client.mkdir(root, name, 0o755).await.status(),
            client.create_file(root, name, 0o644).await.status(),
            client.remove(root, name).await.status(),
            client.link(&scene.file, root, name).await.status(),
            client.rename(root, name, root, "new").await.status(),
            client.rename(root, "file", root, name).await.status(),
        ];
        assert_eq!(statuses, [expected; 7], "{name:?}");
    }
    Ok(())
}

async fn unusual_names_come_back_unchanged(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    for name in [&b"caf\xe9"[..], b" \n\\", &[b'n'; 255]] {
        let file = scene.client.create_file(&scene.dir, name, 0o644).await?;
        assert_eq!(scene.client.lookup(&scene.dir, name).await?, file);
        assert_eq!(scene.client.readdir(&scene.dir, &[]).await?[0].name, name);
        scene.client.remove(&scene.dir, name).await?;
    }
    Ok(())
}

async fn lookup_needs_search_permission(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    scene.server.chmod("dir", 0o600);
    assert_eq!(
        scene
            .client
            .as_user(1234, 1234)
            .lookup(&scene.dir, "name")
            .await
            .status(),
        Status::ACCESS
    );
    Ok(())
}

async fn lookupp_finds_the_parent(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    let inner = scene.client.mkdir(&scene.dir, "inner", 0o755).await?;
    for (child, parent) in [(&inner, &scene.dir), (&scene.dir, &scene.root)] {
        let reply = scene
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
    let scene = Scene::new(minor).await?;
    assert_eq!(
        scene.on(&scene.root, Op::LookupP).await.status(),
        Status::NOENT
    );
    Ok(())
}

async fn readlink_gives_the_target(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    assert_eq!(scene.client.readlink(&scene.link).await?, "dir");
    Ok(())
}

async fn readlink_needs_a_symlink(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    let expected = scene.by_minor(Status::INVAL, Status::WRONG_TYPE);
    assert_eq!(scene.client.readlink(&scene.file).await.status(), expected);
    Ok(())
}

async fn secinfo_offers_auth_sys_first(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    let reply = scene
        .on(
            &scene.root,
            SecInfoArgs {
                name: "file".into(),
            },
        )
        .await?;
    assert_eq!(
        reply.get::<SecInfoResult>()?.flavors[0],
        SecurityFlavor::Plain(AuthFlavor::SYS)
    );
    assert_eq!(
        scene
            .on(
                &scene.root,
                SecInfoArgs {
                    name: "absent".into()
                }
            )
            .await
            .status(),
        Status::NOENT
    );
    Ok(())
}

async fn secinfo_consumes_the_handle_in_a_session(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    let secinfo = SecInfoArgs {
        name: "file".into(),
    };
    let expected = scene.by_minor(Status::OK, Status::NOFILEHANDLE);
    assert_eq!(
        scene
            .client
            .run([Op::PutRootFh, secinfo.into(), Op::GetFh])
            .await
            .status(),
        expected
    );
    Ok(())
}

async fn secinfo_no_name_knows_no_parent_of_the_root(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    let ask = |style| SecInfoNoNameArgs { style };
    let reply = scene.on(&scene.root, ask(SecInfoStyle::CURRENT_FH)).await?;
    assert_eq!(
        reply.get::<SecInfoNoNameResult>()?.flavors[0],
        SecurityFlavor::Plain(AuthFlavor::SYS)
    );
    assert_eq!(
        scene
            .on(&scene.dir, ask(SecInfoStyle::PARENT))
            .await
            .status(),
        Status::OK
    );
    assert_eq!(
        scene
            .on(&scene.root, ask(SecInfoStyle::PARENT))
            .await
            .status(),
        Status::NOENT
    );
    Ok(())
}
