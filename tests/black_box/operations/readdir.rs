//! READDIR: pages and cookies.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use nfs4_client::{Client, Outcome, Result, op};
use nfs4_tests::{
    Fixture, Server, Setup, Storage, StorageKind, eventually, in_every_minor, run, sized,
};
use nfs4_wire::{Bitmap, FileHandle, ReadDirArgs, ReadDirResult, Status, Writer, attr};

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

fn fill(fixture: &Fixture, count: usize) -> BTreeSet<Vec<u8>> {
    let names = (0..count).map(|n| format!("entry{n}"));
    names
        .inspect(|name| fixture.server.write_file(format!("dir/{name}"), name))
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
async fn next_page(fixture: &Fixture, args: &mut ReadDirArgs) -> Result<ReadDirResult> {
    let page = fixture
        .on(&fixture.dir, args.clone())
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
    let fixture = Fixture::new(minor).await?;
    assert_eq!(fixture.client.readdir(&fixture.dir, &[]).await?, []);
    Ok(())
}

async fn entries_carry_what_getattr_gives(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let wanted = [
        attr::TYPE,
        attr::CHANGE,
        attr::FSID,
        attr::FILEHANDLE,
        attr::FILEID,
        attr::MODE,
        attr::MOUNTED_ON_FILEID,
    ];
    let entries = fixture.client.readdir(&fixture.root, &wanted).await?;
    assert_eq!(entries.len(), 4);
    for entry in entries {
        let file = fixture.client.lookup(&fixture.root, &entry.name).await?;
        assert_eq!(
            entry.attributes,
            fixture.client.getattr(&file, &wanted).await?
        );
    }
    Ok(())
}

async fn pages_keep_their_size_and_list_each_name_once(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let (mut unseen, mut args) = (fill(&fixture, 200), from_start(500));
    loop {
        let page = next_page(&fixture, &mut args).await?;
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
    let fixture = Fixture::with(Setup::default().options("async"), minor).await?;
    let (mut unseen, mut args) = (fill(&fixture, sized(200, 20_000)), from_start(1000));
    loop {
        let page = next_page(&fixture, &mut args).await?;
        for entry in page.entries {
            assert!(unseen.remove(&entry.name[..]), "{entry:?}");
            fixture.client.remove(&fixture.dir, entry.name).await?;
        }
        if page.eof {
            break;
        }
    }
    assert_eq!(
        fixture.client.remove(&fixture.root, "dir").await.status(),
        Status::OK
    );
    Ok(())
}

async fn cookies_outlive_the_server(minor: u32) -> Result<()> {
    let mut fixture = Fixture::new(minor).await?;
    fill(&fixture, 50);
    let mut args = from_start(500);
    next_page(&fixture, &mut args).await?;
    let expected = next_page(&fixture, &mut args.clone()).await?;
    fixture.server.restart();
    fixture.client = fixture.server.client(minor).await;
    assert_eq!(next_page(&fixture, &mut args).await?, expected);
    Ok(())
}

async fn the_last_cookie_leads_to_the_end(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let mut args = from_start(4096);
    fill(&fixture, 3);
    assert_eq!(next_page(&fixture, &mut args).await?.entries.len(), 3);
    let page = next_page(&fixture, &mut args).await?;
    assert!(page.eof && page.entries.is_empty());
    Ok(())
}

async fn reserved_cookies_are_bad(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    for cookie in [1, 2] {
        assert_eq!(
            fixture
                .on(
                    &fixture.root,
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
    let fixture = Fixture::new(minor).await?;
    let cookie = fixture.client.readdir(&fixture.root, &[]).await?[0].cookie;
    assert_eq!(
        fixture
            .on(
                &fixture.root,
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
    let fixture = Fixture::new(minor).await?;
    assert_eq!(
        fixture.on(&fixture.root, from_start(20)).await.status(),
        Status::TOOSMALL
    );
    Ok(())
}

async fn a_file_cannot_be_listed(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    assert_eq!(
        fixture.on(&fixture.file, from_start(4096)).await.status(),
        Status::NOTDIR
    );
    Ok(())
}

async fn listing_needs_read_permission(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    fixture.server.chmod("dir", 0o111);
    assert_eq!(
        fixture
            .client
            .as_user(1234, 1234)
            .readdir(&fixture.dir, &[])
            .await
            .status(),
        Status::ACCESS
    );
    fixture.server.chmod("dir", 0o755);
    Ok(())
}

/// Lists the root directory of a server of its own, page by page.
struct Pager {
    client: Client,
    root: FileHandle,
    args: ReadDirArgs,
    is_done: bool,
    _server: Server,
}

impl Pager {
    async fn new(export: &Path, max_count: u32) -> Result<Self> {
        let server = Setup::existing(export).options("async").start();
        let client = server.client(2).await;
        Ok(Self {
            root: client.root().await?,
            client,
            args: from_start(max_count),
            is_done: false,
            _server: server,
        })
    }

    async fn next_page(&mut self) -> Result<Vec<String>> {
        let ops = [op::put_fh(&self.root), self.args.clone().into()];
        let reply = self.client.run(ops).await?;
        let page: &ReadDirResult = reply.get()?;
        self.is_done = page.eof;
        self.args.cookie = page.entries.last().map_or(0, |entry| entry.cookie);
        let names = page.entries.iter().map(|entry| entry.name.to_vec());
        Ok(names.map(|name| String::from_utf8(name).unwrap()).collect())
    }

    async fn rest(&mut self) -> Result<BTreeSet<String>> {
        let mut names = BTreeSet::new();
        while !self.is_done {
            names.extend(self.next_page().await?);
        }
        Ok(names)
    }

    async fn change(&self) -> Result<Option<u64>> {
        Ok(self
            .client
            .getattr(&self.root, &[attr::CHANGE])
            .await?
            .change)
    }
}

fn make_files(directory: &Path, prefix: &str, count: usize) -> BTreeSet<String> {
    let names = (0..count).map(|number| format!("{prefix}{number}"));
    let make = |name: &String| fs::write(directory.join(name), "").unwrap();
    names.inspect(make).collect()
}

const WRITABLE: [StorageKind; 10] = {
    use StorageKind::*;
    [
        Ext4, Xfs, Btrfs, Tmpfs, Overlayfs, Bindfs, Mergerfs, Exfat, Ntfs, Zfs,
    ]
};

#[tokio::test]
#[ignore = "needs root"]
async fn entries_that_come_and_go_make_a_listing_skip_and_repeat_nothing() -> Result<()> {
    for kind in WRITABLE {
        let storage = Storage::with(kind, "", |it| drop(make_files(it, "old", 120)));
        let mut pager = Pager::new(&storage.path(), 600).await?;
        let mut seen = BTreeSet::new();
        while !pager.is_done {
            for (index, name) in pager.next_page().await?.into_iter().enumerate() {
                assert!(seen.insert(name.clone()), "{kind:?} repeats {name}");
                match index % 4 {
                    _ if !name.starts_with("old") => {}
                    0 => fs::write(storage.path().join(format!("new-{name}")), "").unwrap(),
                    1 => fs::remove_file(storage.path().join(name)).unwrap(),
                    _ => drop(pager.client.remove(&pager.root, name).await?),
                }
            }
        }
        let old = seen.iter().filter(|name| name.starts_with("old"));
        assert_eq!(old.count(), 120, "{kind:?}");
    }
    Ok(())
}

/// Entries that are added during a listing would show if the directory were read again.
#[tokio::test]
async fn a_large_hashed_directory_is_read_once_for_each_listing() -> Result<()> {
    let directory = tempfile::tempdir_in("/dev/shm").unwrap();
    let mut old = make_files(directory.path(), "old", 4000);
    let mut pager = Pager::new(directory.path(), 32 << 10).await?;
    let mut seen = BTreeSet::from_iter(pager.next_page().await?);
    let new = make_files(directory.path(), "new", 50);
    let unseen = old.difference(&seen).next().unwrap().clone();
    fs::remove_file(directory.path().join(&unseen)).unwrap();
    old.remove(&unseen);
    let settled = async || Ok(pager.change().await? == pager.change().await?);
    eventually("the end of the tick", settled).await?;

    // A client that cached the remaining pages under this value would never see the new entries.
    let change = pager.change().await?;
    seen.extend(pager.rest().await?);
    assert!(seen == old);
    assert!(pager.change().await? > change);

    (pager.args.cookie, pager.is_done) = (0, false);
    assert!(pager.rest().await? == &old | &new);
    Ok(())
}

#[tokio::test]
async fn an_offset_is_not_taken_for_a_hash() -> Result<()> {
    let directory = tempfile::tempdir_in("/dev/shm").unwrap();
    make_files(directory.path(), "file", 20);
    let mut pager = Pager::new(directory.path(), 4096).await?;
    pager.args.cookie = 10;
    assert_eq!(pager.next_page().await.status(), Status::BAD_COOKIE);
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_listing_gives_the_file_ids_of_getattr() -> Result<()> {
    for kind in WRITABLE.into_iter().chain([StorageKind::Squashfs]) {
        let mut storage = Storage::with(kind, "", |directory| {
            make_files(directory, "file", 2);
            fs::create_dir(directory.join("dir")).unwrap();
            if kind == StorageKind::Btrfs {
                Storage::subvolume(&directory.join("subvolume"));
            }
        });
        storage.remount();
        let Pager { client, root, .. } = &Pager::new(&storage.path(), 0).await?;
        for wanted in [
            &[attr::MOUNTED_ON_FILEID][..],
            &[attr::FILEID, attr::MOUNTED_ON_FILEID],
        ] {
            for entry in client.readdir(root, wanted).await? {
                let file = client.lookup(root, &entry.name).await?;
                let expected = client.getattr(&file, wanted).await?;
                assert_eq!(entry.attributes, expected, "{kind:?}: {:?}", entry.name);
            }
        }
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_dead_mount_does_not_fail_the_listing_of_its_neighbours() -> Result<()> {
    for kind in [StorageKind::Ext4, StorageKind::Tmpfs] {
        let storage = Storage::with(kind, "", |it| drop(make_files(it, "file", 3)));
        let point = storage.path().join("dead");
        fs::create_dir(&point).unwrap();
        // The connection ends with the shell, which stands in for the FUSE daemon.
        let mount = "exec 3<>/dev/fuse; mount -i -t fuse -o \
            fd=3,rootmode=40000,user_id=0,group_id=0,allow_other dead \"$0\"";
        run(Command::new("sh").args(["-c", mount]).arg(&point));
        assert!(point.metadata().is_err());
        let Pager { client, root, .. } = &Pager::new(&storage.path(), 0).await?;
        let bare = client.readdir(root, &[attr::MOUNTED_ON_FILEID]).await?;
        assert!(bare.iter().any(|entry| entry.name == "dead"));
        let wanted = [attr::RDATTR_ERROR, attr::SIZE, attr::FILEHANDLE];
        let entries = client.readdir(root, &wanted).await?;
        assert_eq!(entries.len(), bare.len());
        for entry in entries.iter().filter(|entry| entry.name != "dead") {
            assert!(entry.attributes.size.is_some(), "{kind:?}: {entry:?}");
        }
    }
    Ok(())
}
