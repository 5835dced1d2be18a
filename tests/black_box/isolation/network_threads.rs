//! Network threads never wait.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;
use std::thread;

use nfs4_client::{Client, Open, OpenFile, Result, op};
use nfs4_tests::{
    Disk, FileSystem, Paused, Server, Setup, Storage, StorageKind, eventually, in_time, run,
};
use nfs4_wire::flags::access;
use nfs4_wire::{CloseArgs, CreateKind, FileHandle, Op, Stability, StateId, attr};
use tokio::task::JoinSet;

/// A server with a healthy export, and `other` beside it.
fn serve(other: &Path) -> Server {
    let other = other.display();
    let table =
        format!("$ 127.0.0.1(rw,insecure)\n{other} 127.0.0.1(rw,insecure,no_root_squash,fsid=7)");
    Setup::privileged().exports(&table).start()
}

async fn client_in(server: &Server, path: &Path) -> Result<(Client, FileHandle)> {
    let client = server.client(1).await;
    let root = client.lookup_path(path.to_str().unwrap()).await?;
    Ok((client, root))
}

/// More clients than there are network threads, each with a file that it has written.
async fn writers(server: &Server, path: &Path) -> Result<Vec<(Client, OpenFile)>> {
    let mut writers = Vec::new();
    for index in 0..=thread::available_parallelism().unwrap().get() {
        let (client, root) = client_in(server, path).await?;
        let (mut owner, how) = (client.open_owner("o"), Open::read_write().create(0o644));
        let file = owner.open(&root, index.to_string(), how).await?;
        for _ in 0..2 {
            client.read(&file.handle, file.stateid, 0, 4).await?;
            client
                .write(&file.handle, file.stateid, 0, "data", Stability::Unstable)
                .await?;
        }
        writers.push((client, file));
    }
    Ok(writers)
}

/// The healthy export must be served while the requests wait, and they must succeed afterwards.
async fn send_while(
    paused: Paused,
    server: &Server,
    requests: Vec<(Client, Vec<Op>)>,
) -> Result<()> {
    let mut waiting = JoinSet::new();
    for (client, request) in requests {
        let connection = client.connection().clone();
        waiting.spawn(async move { client.run(request).await });
        tokio::task::yield_now().await;
        // Requests are read in order.
        in_time("a NULL call", connection.null()).await?;
    }
    let (other, healthy) = in_time("a new client", client_in(server, &server.setup.export)).await?;
    in_time("GETATTR", other.getattr(&healthy, &[attr::SIZE])).await?;
    drop(paused);
    let replies = in_time("the requests that waited", waiting.join_all()).await;
    replies.into_iter().try_for_each(|reply| reply.map(drop))
}

/// The file `name` of `/proc` for each of the server's threads whose name starts with `prefix`.
fn of_threads(server: &Server, prefix: &str, name: &str) -> Vec<String> {
    let threads = fs::read_dir(format!("/proc/{}/task", server.pid())).unwrap();
    let read = |thread: fs::DirEntry| {
        let read = |name| fs::read_to_string(thread.path().join(name)).ok();
        read("comm")?.starts_with(prefix).then(|| read(name))?
    };
    threads.filter_map(|it| read(it.ok()?)).collect()
}

async fn until_a_thread_waits_for_the_disk(server: &Server) -> Result<()> {
    eventually("a thread that waits for the disk", async || {
        Ok(of_threads(server, "", "stat")
            .iter()
            .any(|it| it.contains(") D ")))
    })
    .await
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_cached_read_that_updates_atime_holds_up_no_other_export() -> Result<()> {
    let backing = Storage::new(StorageKind::Bindfs);
    let disk = Disk::in_directory(FileSystem::Ext4, &backing.path());
    let server = serve(&disk.path());
    let (client, root) = client_in(&server, &disk.path()).await?;
    // Makes the kernel read the blocks that a mkdir needs before the disk stalls.
    client.mkdir(&root, "first", 0o755).await?;
    let read = |(client, file): (Client, OpenFile)| {
        (
            client,
            vec![op::put_fh(&file.handle), op::read(file.stateid, 0, 4)],
        )
    };
    let reads = writers(&server, &disk.path())
        .await?
        .into_iter()
        .map(read)
        .collect();

    let paused = backing.pause();
    let create = op::create("second", CreateKind::Directory, op::mode(0o755));
    let commit = tokio::spawn(async move { client.run([op::put_fh(&root), create]).await });
    until_a_thread_waits_for_the_disk(&server).await?;
    send_while(paused, &server, reads).await?;
    commit.await.unwrap().map(drop)
}

#[tokio::test]
#[ignore = "needs root"]
async fn requests_to_a_stopped_fuse_daemon_hold_up_no_other_export() -> Result<()> {
    let storage = Storage::new(StorageKind::Bindfs);
    let server = serve(&storage.path());
    let mut requests = Vec::new();
    for (client, file) in writers(&server, &storage.path()).await? {
        let close = CloseArgs {
            seqid: 0,
            stateid: file.stateid,
        };
        let read = op::read(StateId::ANONYMOUS, 0, 4);
        for op in [
            op::getattr(&[attr::CHANGE]),
            read,
            op::commit(),
            close.into(),
        ] {
            requests.push((client.clone(), vec![op::put_fh(&file.handle), op]));
        }
    }
    send_while(storage.pause(), &server, requests).await
}

#[tokio::test]
#[ignore = "needs root"]
async fn network_threads_read_nothing_from_a_disk() -> Result<()> {
    const SIZE: usize = 4 << 20;
    const COUNT: u32 = 16 << 10;
    let disk = Disk::new(FileSystem::Ext4);
    let path = disk.path().join("file");
    fs::write(&path, vec![7; SIZE]).unwrap();
    // The ACL is too long for the inode.
    let acl: Vec<_> = (2000..2040).map(|user| format!("u:{user}:r")).collect();
    run(Command::new("setfacl")
        .args(["-m", &acl.join(",")])
        .arg(&path));
    disk.remount();
    let server = serve(&disk.path());
    let bytes_read = || -> u64 {
        let counts = of_threads(&server, "network", "io").concat();
        let counts = counts
            .lines()
            .filter_map(|it| it.strip_prefix("read_bytes: "));
        counts.map(|it| it.parse::<u64>().unwrap()).sum()
    };
    // Pages of the program itself may come from a disk.
    File::open(format!("/proc/{}/exe", server.pid()))
        .and_then(|mut it| std::io::copy(&mut it, &mut std::io::sink()))
        .unwrap();
    let (client, root) = client_in(&server, &disk.path()).await?;
    let file = client.lookup(&root, "file").await?;
    let before = bytes_read();

    let user = client.as_user(2001, 2001);
    assert_eq!(user.access(&file, access::READ).await?.access, access::READ);
    for offset in (0..SIZE as u64).step_by(COUNT as usize) {
        let read = user.read(&file, StateId::ANONYMOUS, offset, COUNT).await?;
        assert_eq!(read.data, vec![7; COUNT as usize]);
    }
    assert_eq!(bytes_read(), before);
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn on_xfs_a_first_write_does_not_wait_for_a_cold_read() -> Result<()> {
    let backing = Storage::new(StorageKind::Bindfs);
    let disk = Disk::in_directory(FileSystem::Xfs, &backing.path());
    let path = disk.path().join("file");
    fs::write(&path, vec![7; 1 << 20]).unwrap();
    disk.remount();
    // The write must not need the disk itself.
    let local = File::options().write(true).open(&path).unwrap();
    local.write_all_at(&[1; 4096], 0).unwrap();
    let server = serve(&disk.path());
    let (client, root) = client_in(&server, &disk.path()).await?;
    let file = client
        .open_owner("o")
        .open(&root, "file", Open::read_write())
        .await?;

    // Opening a file on FUSE empties its page cache.
    let image = fs::read_dir(backing.path()).unwrap().next().unwrap();
    File::open(image.unwrap().path())
        .unwrap()
        .sync_all()
        .unwrap();
    let paused = backing.pause();
    let (reader, read) = (client.clone(), op::read(file.stateid, 512 << 10, 4096));
    let request = [op::put_fh(&file.handle), read];
    let read = tokio::spawn(async move { reader.run(request).await });
    until_a_thread_waits_for_the_disk(&server).await?;
    let write = client.write(
        &file.handle,
        file.stateid,
        0,
        vec![2; 4096],
        Stability::Unstable,
    );
    in_time("WRITE", write).await?;
    assert!(!read.is_finished());
    drop(paused);
    read.await.unwrap().map(drop)
}
