//! Listings and searches do a bounded amount of work, and the index of names does not grow without
//! bound.

use std::fs;
use std::path::{Path, PathBuf};

use nfs4_client::{Client, Outcome, Result, op};
use nfs4_tests::StorageKind::{Bindfs, Overlayfs, Tmpfs};
use nfs4_tests::{Server, Setup, Storage, eventually};
use nfs4_wire::{Bitmap, FileHandle, ReadDirArgs, ReadDirResult, Status, attr};
use tempfile::TempDir;

/// A server that cannot open files by handle, and whose reading and opening of directories is counted.
struct Traced {
    client: Client,
    _server: Server,
    home: TempDir,
}

impl Traced {
    async fn at(export: PathBuf) -> Self {
        let home = tempfile::tempdir().unwrap();
        let strace = format!(
            "strace -D -f -o {}/calls --seccomp-bpf -e trace=getdents64,openat2 \
            setpriv --bounding-set -dac_read_search",
            home.path().display()
        );
        let server = Setup {
            user: None,
            wrapper: strace.split(' ').map(Into::into).collect(),
            ..Setup::existing(export)
        }
        .start();
        Self {
            client: server.client(2).await,
            _server: server,
            home,
        }
    }

    fn calls(&self, name: &str) -> usize {
        let calls = fs::read_to_string(self.home.path().join("calls")).unwrap();
        calls.matches(&format!("{name}(")).count()
    }

    async fn status_of(&self, file: &FileHandle) -> Status {
        self.client.getattr(file, &[attr::SIZE]).await.status()
    }

    /// A listing gives the handles without opening the files.
    async fn handles_in(&self, directory: &str) -> Result<Vec<FileHandle>> {
        let directory = self.client.lookup_path(directory).await?;
        let entries = self.client.readdir(&directory, &[attr::FILEHANDLE]).await?;
        let handles = entries.into_iter().map(|it| it.attributes.filehandle);
        Ok(handles.map(Option::unwrap).collect())
    }
}

fn make_files(directory: &Path, count: usize) {
    fs::create_dir_all(directory).unwrap();
    for number in 0..count {
        fs::write(directory.join(format!("file-{number:08}")), "").unwrap();
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_listing_on_overlayfs_reads_its_directory_once_even_while_it_is_emptied() -> Result<()> {
    const FILES: usize = 4000;
    let storage = Storage::with(Overlayfs, "", |lower| make_files(&lower.join("d"), FILES));
    let served = Traced::at(storage.path()).await;
    let directory = served.client.lookup_path("d").await?;
    for removes in [false, true] {
        let (before, mut cookie, mut names) = (served.calls("getdents64"), 0, 0);
        loop {
            let page = ReadDirArgs {
                cookie,
                verifier: [0; 8],
                dir_count: 4096,
                max_count: 4096,
                request: Bitmap::EMPTY,
            };
            let ops = [op::put_fh(&directory), page.into()];
            let page: ReadDirResult = served.client.run(&ops).await?.get().cloned()?;
            names += page.entries.len();
            let Some(last) = page.entries.last().filter(|_| !page.eof) else {
                break;
            };
            cookie = last.cookie;
            if removes {
                let name = str::from_utf8(&last.name).unwrap();
                fs::remove_file(storage.path().join("d").join(name)).unwrap();
            }
        }
        assert_eq!(names, FILES);
        // One reading takes about 20 calls. The node that keeps the names can leave the cache.
        let calls = served.calls("getdents64") - before;
        assert!(calls < 100, "{calls} calls");
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn stale_handles_cost_one_walk_in_all_and_a_file_that_returns_is_found() -> Result<()> {
    const DIRECTORIES: usize = 400;
    let storage = Storage::new(Tmpfs);
    let at = |path: &str| storage.path().join(path);
    for number in 0..DIRECTORIES {
        make_files(&at(&format!("top/{}/{number}", number % 20)), 1);
    }
    make_files(&at("top/leaving"), 20);
    make_files(&at("top/0/0/removed"), 20);
    let served = Traced::at(at("top")).await;
    let left = served.handles_in("leaving").await?;
    let removed = served.handles_in("0/0/removed").await?;
    fs::rename(at("top/leaving"), at("outside")).unwrap();
    assert_eq!(served.status_of(&left[0]).await, Status::STALE);

    let calls = || served.calls("getdents64") + served.calls("openat2");
    let before = calls();
    fs::remove_dir_all(at("top/0/0/removed")).unwrap();
    for (number, file) in left.iter().chain(&removed).chain(&left).enumerate() {
        fs::write(at(&format!("top/7/7/new-{number}")), "").unwrap();
        assert_eq!(served.status_of(file).await, Status::STALE);
    }
    // Each request follows its hints, and reads the directory that has changed.
    let each = (calls() - before) / 60;
    assert!(each < DIRECTORIES / 10, "{each} calls for each");

    fs::hard_link(at("outside/file-00000000"), at("top/3/3/link")).unwrap();
    fs::rename(at("outside/file-00000001"), at("top/4/4/file")).unwrap();
    let mut found = 0;
    for file in &left {
        found += usize::from(served.status_of(file).await == Status::OK);
    }
    assert_eq!(found, 2);
    fs::create_dir_all(at("top/5/5/new/deeper")).unwrap();
    fs::rename(at("outside"), at("top/5/5/new/deeper/back")).unwrap();
    fs::rename(at("top/5"), at("top/6/6/moved")).unwrap();
    for file in &left {
        assert_eq!(served.status_of(file).await, Status::OK);
    }
    Ok(())
}

/// The keys of one kind in a copy of a store, which the server may be changing.
fn count_keys(server: &Server, store: &str, kind: u8) -> Option<usize> {
    use redb::{ReadableDatabase, ReadableTable};
    let copy = tempfile::NamedTempFile::new().unwrap();
    fs::copy(server.setup.state_dir.join(format!("{store}.redb")), &copy).ok()?;
    let count = || {
        let (database, name) = (redb::Database::open(&copy).ok()?, format!("{store}-1"));
        let definition = redb::TableDefinition::<&[u8], &[u8]>::new(&name);
        let table = database.begin_read().ok()?.open_table(definition).ok()?;
        let keys = table.iter().ok()?.flatten();
        Some(keys.filter(|(key, _)| key.value()[0] == kind).count())
    };
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(count)).ok()?
}

/// On bindfs each file has a record as well as a hint.
#[tokio::test]
#[ignore = "needs root"]
async fn files_that_are_removed_locally_are_forgotten_and_others_are_not() -> Result<()> {
    const STAYING: usize = 600;
    let storage = Storage::new(Bindfs);
    let at = |path| storage.path().join(path);
    make_files(&at("removed"), 200);
    make_files(&at("staying"), STAYING);
    let mut server = Setup::existing(storage.path()).start();
    let client = server.client(2).await;
    let list = async |path| {
        let directory = client.lookup_path(path).await?;
        client.readdir(&directory, &[attr::SIZE]).await.map(drop)
    };
    // Pruning goes on while the export is in use.
    let await_hints = async |count| {
        eventually("the index has that many hints", async || {
            client.getattr(&client.root().await?, &[attr::SIZE]).await?;
            Ok(count_keys(&server, "names", b'f') == Some(count))
        })
        .await
    };
    list("removed").await?;
    await_hints(201).await?;
    for number in 0..200 {
        fs::remove_file(at("removed").join(format!("file-{number:08}"))).unwrap();
    }
    list("staying").await?;
    await_hints(2 + STAYING).await?;

    // A start commits the log.
    client.destroy().await?;
    server.restart();
    server.client(2).await.root().await?;
    assert_eq!(count_keys(&server, "handles", b'r'), Some(2 + STAYING));
    Ok(())
}
