//! A file that takes no lines holds up no request, and each line is either written or counted.

use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use nfs4_client::{Outcome, Result, op};
use nfs4_tests::http::{get, with_metrics};
use nfs4_tests::{Disk, FileSystem, Installation, Mount, Server, Setup, ask, eventually};
use nfs4_wire::Status;
use nix::libc::O_NONBLOCK;
use nix::sys::stat::Mode;

use super::{AuditFile, parse};

/// This many of `provoke`'s lines are more than the server keeps.
const TOO_MANY: u64 = 900;

fn start(log: &Path) -> Server {
    let setup = with_metrics(Setup::privileged()).flag("--health-timeout", "1");
    setup.flag("--audit-log", log.to_str().unwrap()).start()
}

/// Each line has 20 KiB.
async fn provoke(server: &Server, lines: u64) -> Result<()> {
    let client = server.client(0).await;
    let ops = [op::put_fh(&client.root().await?), op::remove([1; 4096])];
    for _ in 0..lines {
        assert_eq!(client.run(&ops).await.status(), Status::NAMETOOLONG);
    }
    Ok(())
}

fn lost(server: &Server) -> u64 {
    let (_, metrics) = get(server, "/metrics");
    let count = |line: &str| {
        line.strip_prefix("nfs4d_audit_lines_lost_total ")?
            .parse()
            .ok()
    };
    metrics.lines().find_map(count).unwrap()
}

/// The sum of the counts in the ordinary log.
fn reported_lost(server: &Server) -> u64 {
    let count = |line: &str| {
        let (count, _) = line
            .split_once("ERROR lost ")?
            .1
            .split_once(" lines of the audit log")?;
        count.parse::<u64>().ok()
    };
    server.log().lines().filter_map(count).sum()
}

/// Overfills the queue, and returns how many lines were lost.
async fn overflow(server: &Server) -> Result<u64> {
    provoke(server, TOO_MANY).await?;
    let lost = lost(server);
    assert!((1..TOO_MANY).contains(&lost), "{lost}");
    eventually("the count", async || Ok(reported_lost(server) == lost)).await?;
    Ok(lost)
}

async fn assert_accounted_for(lost: u64, mut read: impl FnMut(&mut Vec<u8>)) -> Result<()> {
    let (mut text, end) = (Vec::new(), format!("\"lost\",\"count\":{lost}}}\n"));
    eventually("the count in the audit log", async || {
        read(&mut text);
        Ok(text.ends_with(end.as_bytes()))
    })
    .await?;
    let lines = parse(str::from_utf8(&text).unwrap());
    assert_eq!(lines.len() as u64 - 1 + lost, TOO_MANY);
    Ok(())
}

fn fifo() -> AuditFile {
    let log = AuditFile::new();
    nix::unistd::mkfifo(&log.path, Mode::S_IRWXU).unwrap();
    fs::set_permissions(&log.path, Permissions::from_mode(0o666)).unwrap();
    log
}

#[tokio::test]
async fn a_fifo_gets_the_queued_lines_once_it_has_a_reader() -> Result<()> {
    let log = fifo();
    let server = start(&log.path);
    let lost = overflow(&server).await?;
    server.wait_for_log("it has no reader");
    let mut options = File::options();
    let mut reader = options
        .read(true)
        .custom_flags(O_NONBLOCK)
        .open(&log.path)
        .unwrap();
    assert_accounted_for(lost, |text| drop(reader.read_to_end(text))).await
}

#[tokio::test]
async fn a_stop_counts_the_lines_that_it_cannot_write() -> Result<()> {
    let log = fifo();
    let mut server = start(&log.path);
    provoke(&server, 5).await?;
    assert!(server.stop().success());
    assert_eq!(reported_lost(&server), 5);
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_full_disk_is_left_no_half_line() -> Result<()> {
    let home = tempfile::tempdir().unwrap();
    let _disk = Mount::new(
        &["-t", "tmpfs", "-o", "size=64k", "tmpfs"],
        home.path().into(),
    );
    let path = home.path().join("audit.log");
    let mut server = start(&path);
    provoke(&server, 10).await?;
    server.wait_for_log("No space left on device");
    assert!(server.stop().success());
    let written = parse(&fs::read_to_string(&path).unwrap()).len() as u64;
    assert_eq!((written, reported_lost(&server)), (3, 7));
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_frozen_disk_holds_up_no_request_and_no_reload() -> Result<()> {
    let disk = Disk::new(FileSystem::Ext4);
    let path = disk.path().join("audit.log");
    let server = start(&path);
    let frozen = disk.freeze();
    let lost = overflow(&server).await?;
    let (code, _, errors) = ask(&server, &["reload"]);
    assert!(code == 0 && errors.contains("does not answer"), "{errors}");
    assert!(
        get(&server, "/healthz")
            .1
            .contains("warning: the task `audit`")
    );
    drop(frozen);
    assert_accounted_for(lost, |text| *text = fs::read(&path).unwrap()).await
}

#[tokio::test]
#[ignore = "needs root"]
async fn an_upgrade_is_refused_while_the_disk_is_frozen() -> Result<()> {
    let (disk, installation) = (Disk::new(FileSystem::Ext4), Installation::create());
    let path = disk.path().join("audit.log");
    let setup = installation.setup().flag("--health-timeout", "2");
    let server = setup.flag("--audit-log", path.to_str().unwrap()).start();
    let _frozen = disk.freeze();
    let (code, _, errors) = ask(&server, &["upgrade"]);
    assert!(
        code == 1 && errors.contains("the disk of the audit log"),
        "{errors}"
    );
    provoke(&server, 1).await
}
