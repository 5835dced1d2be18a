//! READDIR: pages and cookies.

use std::collections::BTreeSet;

use nfs4_client::{Outcome, Result};
use nfs4_tests::{Scene, Setup, in_every_minor, sized};
use nfs4_wire::{Bitmap, ReadDirArgs, ReadDirResult, Status, Writer, attr};

in_every_minor!(
    an_empty_directory_has_no_dot_entries,
    entries_carry_what_getattr_gives,
    pages_keep_their_size_and_list_each_name_once,
    cookies_outlive_their_entries,
    cookies_outlive_the_server,
    the_last_cookie_leads_to_the_end,
    reserved_cookies_are_bad,
    a_foreign_verifier_is_not_same,
    no_room_for_an_entry_is_toosmall,
    a_file_cannot_be_listed,
    listing_needs_read_permission,
);

fn fill(scene: &Scene, count: usize) -> BTreeSet<Vec<u8>> {
    let names = (0..count).map(|n| format!("entry{n}"));
    names
        .inspect(|name| scene.server.write_file(format!("dir/{name}"), name))
        .map(String::into_bytes)
        .collect()
}

fn from_start(max_count: u32) -> ReadDirArgs {
    ReadDirArgs {
        cookie: 0,
        verifier: [0; 8],
        dir_count: max_count,
        max_count,
        request: Bitmap::of(&[attr::SIZE]),
    }
}

/// Fetches a page, and moves `args` on to the next.
async fn next_page(scene: &Scene, args: &mut ReadDirArgs) -> Result<ReadDirResult> {
    let page = scene
        .on(&scene.dir, args.clone())
        .await?
        .get::<ReadDirResult>()?
        .clone();
    assert!(page.eof || !page.entries.is_empty());
    args.verifier = page.verifier;
    args.cookie = page
        .entries
        .last()
        .map_or(args.cookie, |entry| entry.cookie);
    Ok(page)
}

async fn an_empty_directory_has_no_dot_entries(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    assert_eq!(scene.client.readdir(&scene.dir, &[]).await?, []);
    Ok(())
}

async fn entries_carry_what_getattr_gives(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    let wanted = [
        attr::TYPE,
        attr::CHANGE,
        attr::FSID,
        attr::FILEHANDLE,
        attr::FILEID,
        attr::MODE,
        attr::MOUNTED_ON_FILEID,
    ];
    let entries = scene.client.readdir(&scene.root, &wanted).await?;
    assert_eq!(entries.len(), 4);
    for entry in entries {
        let file = scene.client.lookup(&scene.root, &entry.name).await?;
        assert_eq!(
            entry.attributes,
            scene.client.getattr(&file, &wanted).await?
        );
    }
    Ok(())
}

async fn pages_keep_their_size_and_list_each_name_once(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    let (mut unseen, mut args) = (fill(&scene, 200), from_start(500));
    loop {
        let page = next_page(&scene, &mut args).await?;
        let mut encoded = Writer::new();
        encoded.put(&page);
        assert!(encoded.position() <= 500);
        for entry in page.entries {
            assert!(
                entry.cookie > 2 && unseen.remove(&entry.name[..]),
                "{entry:?}"
            );
        }
        if page.eof {
            break;
        }
    }
    assert_eq!(unseen.len(), 0);
    Ok(())
}

async fn cookies_outlive_their_entries(minor: u32) -> Result<()> {
    let scene = Scene::with(Setup::default().options("async"), minor).await?;
    let (mut unseen, mut args) = (fill(&scene, sized(200, 20_000)), from_start(1000));
    loop {
        let page = next_page(&scene, &mut args).await?;
        for entry in page.entries {
            assert!(unseen.remove(&entry.name[..]), "{entry:?}");
            scene.client.remove(&scene.dir, entry.name).await?;
        }
        if page.eof {
            break;
        }
    }
    assert_eq!(
        scene.client.remove(&scene.root, "dir").await.status(),
        Status::OK
    );
    Ok(())
}

async fn cookies_outlive_the_server(minor: u32) -> Result<()> {
    let mut scene = Scene::new(minor).await?;
    fill(&scene, 50);
    let mut args = from_start(500);
    next_page(&scene, &mut args).await?;
    let expected = next_page(&scene, &mut args.clone()).await?;
    scene.server.restart();
    scene.client = scene.server.client(minor).await;
    assert_eq!(next_page(&scene, &mut args).await?, expected);
    Ok(())
}

async fn the_last_cookie_leads_to_the_end(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    let mut args = from_start(4096);
    fill(&scene, 3);
    assert_eq!(next_page(&scene, &mut args).await?.entries.len(), 3);
    let page = next_page(&scene, &mut args).await?;
    assert!(page.eof && page.entries.is_empty());
    Ok(())
}

async fn reserved_cookies_are_bad(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    for cookie in [1, 2] {
        assert_eq!(
            scene
                .on(
                    &scene.root,
                    ReadDirArgs {
                        cookie,
                        ..from_start(4096)
                    }
                )
                .await
                .status(),
            Status::BAD_COOKIE
        );
    }
    Ok(())
}

async fn a_foreign_verifier_is_not_same(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    let cookie = scene.client.readdir(&scene.root, &[]).await?[0].cookie;
    assert_eq!(
        scene
            .on(
                &scene.root,
                ReadDirArgs {
                    cookie,
                    verifier: *b"not ours",
                    ..from_start(4096)
                }
            )
            .await
            .status(),
        Status::NOT_SAME
    );
    Ok(())
}

async fn no_room_for_an_entry_is_toosmall(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    assert_eq!(
        scene.on(&scene.root, from_start(20)).await.status(),
        Status::TOOSMALL
    );
    Ok(())
}

async fn a_file_cannot_be_listed(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    assert_eq!(
        scene.on(&scene.file, from_start(4096)).await.status(),
        Status::NOTDIR
    );
    Ok(())
}

async fn listing_needs_read_permission(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    scene.server.chmod("dir", 0o111);
    assert_eq!(
        scene
            .client
            .as_user(1234, 1234)
            .readdir(&scene.dir, &[])
            .await
            .status(),
        Status::ACCESS
    );
    scene.server.chmod("dir", 0o755);
    Ok(())
}
