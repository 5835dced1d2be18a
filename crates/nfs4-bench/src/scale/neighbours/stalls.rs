//! Neighbours that use a file system which does not answer.

use std::cell::Cell;
use std::fs;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nfs4_client::op::{self, put_fh};
use nfs4_client::{Client, Open};
use nfs4_wire::{CreateKind, LockType, Op, Stability, StateId, Status, attr};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::locks::first_lock;
use super::shared_server::{ServerPlan, SharedServer};
use super::{Outcome, TIMEOUT};
use crate::poll::poll;
use crate::scale::for_each;
use crate::scratch::{BYTES_PER_INODE, Mount, Scratch};
use crate::servers::Process;

const DISK_BYTES: u64 = 256 << 20;
/// Several, so that some request is likely to reach every network thread.
const CLIENTS_PER_CORE: usize = 4;
/// The time for one kind of request to get stuck before the next is sent.
const HEAD_START: Duration = Duration::from_millis(200);
/// The Linux client's first pause after DELAY.
const DELAY_PAUSE: Duration = Duration::from_millis(100);

pub(super) async fn frozen_ext4(plan: ServerPlan<'_>) -> Result<Outcome> {
    let disk = Scratch::ext4(&plan.setup.scratch.parent, disk_bytes(&plan))?;
    use_stalled(plan, &disk.export(), || Frozen::new(&disk)).await
}

/// A frozen file system skips updates of atime. A file system whose journal cannot be written
/// blocks in them.
pub(super) async fn stalled_disk(plan: ServerPlan<'_>) -> Result<Outcome> {
    let (backing, disk) = nested_disks(&plan)?;
    use_stalled(plan, &disk.export(), || Frozen::new(&backing)).await
}

/// More files than the server can cache get a byte each that cannot be written back.
pub(super) async fn stalled_writeback(mut plan: ServerPlan<'_>) -> Result<Outcome> {
    let (backing, disk) = nested_disks(&plan)?;
    let files = plan.descriptors / 2;
    plan.other_export = Some(disk.export());
    let shared = SharedServer::start(plan).await?;
    let client = connect_without_timeout(&shared).await?;
    let tree = shared.tree(&disk.export(), &client, files).await?;
    let finder = client.clone();
    let handles = for_each(0..files, async move |index| {
        let (directory, name) = tree.directory_and_name(index);
        Ok(finder.lookup(directory, name).await?)
    });
    let handles = handles.await?;
    let committer = connect_without_timeout(&shared).await?;
    let write = op::write(StateId::ANONYMOUS, 0, "y", Stability::Unstable);
    let commit = vec![put_fh(&handles[0]), write.clone(), op::commit()];

    let _stall = Frozen::new(&backing)?;
    let written = Rc::new(Cell::new(0));
    let count = Rc::clone(&written);
    let (mut writing, mut committing) = (JoinSet::new(), JoinSet::new());
    writing.spawn_local(for_each(handles.into_iter(), async move |file| {
        retry_on_delay(client.clone(), vec![put_fh(&file), write.clone()]).await;
        count.set(count.get() + 1);
        Ok(())
    }));
    // The server may refuse or hold up the rest, so the measurement starts when progress ends.
    let first_reply = poll(TIMEOUT, || Ok((written.get() > 0).then_some(())));
    first_reply.await.context("no WRITE is answered")?;
    let mut held = 0;
    while held < written.get() {
        held = written.get();
        sleep(HEAD_START).await;
    }
    committing.spawn_local(retry_on_delay(committer, commit));
    let measurement = shared.measure().await?;
    let has_ended = committing.try_join_next().is_some();
    ensure!(!has_ended, "a COMMIT did not wait");
    Ok(Outcome { measurement, held })
}

pub(super) async fn stopped_fuse(plan: ServerPlan<'_>) -> Result<Outcome> {
    let lower = Scratch::ext4(&plan.setup.scratch.parent, disk_bytes(&plan))?;
    let upper = Scratch::directory(&plan.setup.scratch.parent)?;
    let (point, device) = (upper.export(), fs::metadata(upper.export())?.dev());
    let daemon = Process::command("bindfs")
        .args(["-f", "--multithreaded", "--enable-lock-forwarding"])
        .args([lower.export(), upper.export()])
        .spawn();
    let mut daemon = Process(daemon.context("cannot run sh")?);
    let mounting = poll(TIMEOUT, || {
        ensure!(daemon.0.try_wait()?.is_none(), "it has ended");
        Ok((fs::metadata(&point)?.dev() != device).then(|| Mount::new(point.clone())))
    });
    let _mount = mounting.await.context("bindfs mounts nothing")?;
    use_stalled(plan, &point, || Stopped::new(&daemon)).await
}

/// An ext4, and another whose image is on it. The second must be dropped first.
fn nested_disks(plan: &ServerPlan) -> Result<(Scratch, Scratch)> {
    let backing = Scratch::ext4(&plan.setup.scratch.parent, 2 * disk_bytes(plan))?;
    let disk = Scratch::ext4(&backing.export(), disk_bytes(plan))?;
    Ok((backing, disk))
}

fn disk_bytes(plan: &ServerPlan) -> u64 {
    DISK_BYTES + plan.descriptors as u64 * BYTES_PER_INODE
}

/// Nothing here touches `export` while the value that `stall` gives is alive.
async fn use_stalled<Stall>(
    mut plan: ServerPlan<'_>,
    export: &Path,
    stall: impl FnOnce() -> Result<Stall>,
) -> Result<Outcome> {
    plan.other_export = Some(export.to_owned());
    let shared = SharedServer::start(plan).await?;
    let mut users = Vec::new();
    for index in 0..CLIENTS_PER_CORE * std::thread::available_parallelism()?.get() {
        users.push(User::prepare(&shared, export, index).await?);
    }

    for user in &users {
        user.client.run(&user.touch).await?;
    }

    // Dropped before the server, which cannot exit while it waits for the disk.
    let _stall = stall()?;
    let (mut mkdirs, mut others) = (JoinSet::new(), JoinSet::new());
    let sending = async {
        for user in &users {
            mkdirs.spawn_local(retry_on_delay(user.client.clone(), user.mkdir.clone()));
        }
        // By now the journal is committing the inodes whose atime the READs update.
        sleep(HEAD_START).await;
        for user in &users {
            for ops in &user.requests {
                others.spawn_local(retry_on_delay(user.client.clone(), ops.clone()));
            }
        }
        sleep(HEAD_START).await;
        Ok(())
    };
    let measurement = shared.measure_during(sending).await?;
    let has_ended = mkdirs.try_join_next().is_some();
    ensure!(!has_ended, "a CREATE did not wait");
    while others.try_join_next().is_some() {}
    let held = mkdirs.len() + others.len();
    Ok(Outcome { measurement, held })
}

async fn connect_without_timeout(shared: &SharedServer<'_>) -> Result<Client> {
    let connecting = shared.neighbour_with(|mut options| {
        options.connect.silence_timeout = None;
        options
    });
    connecting.await
}

/// Ends with any answer but DELAY.
async fn retry_on_delay(client: Client, ops: Vec<Op>) {
    while client.run(&ops).await.err().and_then(|it| it.status()) == Some(Status::DELAY) {
        sleep(DELAY_PAUSE).await;
    }
}

/// A client, and the requests that it will send once the disk stalls.
struct User {
    client: Client,
    /// Leaves the file that it reads cached, with its atime due under `relatime`.
    touch: Vec<Op>,
    /// Starts a commit of the journal. A stable WRITE would be stuck before that, with its data.
    mkdir: Vec<Op>,
    requests: Vec<Vec<Op>>,
}

impl User {
    async fn prepare(shared: &SharedServer<'_>, export: &Path, index: usize) -> Result<Self> {
        let client = connect_without_timeout(shared).await?;
        let root = client.lookup_path(&export.to_string_lossy()).await?;
        let mut owner = client.open_owner("user");
        let mut open = async |purpose| {
            let name = format!("{purpose}-{index}");
            fs::write(export.join(&name), "data")?;
            anyhow::Ok(owner.open(&root, name, Open::read_write()).await?)
        };
        let [synced, written] = [open("synced").await?, open("written").await?];
        let [locked, closed] = [open("locked").await?, open("closed").await?];
        let read = open("read").await?;
        let mut locker = client.lock_owner("closer");
        let locking = locker.lock(&mut owner, &closed, LockType::Write, 0, 1);
        locking.await?;
        let write = |stateid, stable| op::write(stateid, 0, "data", stable);
        let reading = vec![put_fh(&read.handle), op::read(read.stateid, 0, 4)];
        client.run(&reading).await?;
        let touch = write(read.stateid, Stability::Unstable);
        // The first commit after a mount begins with a write that would keep it from going further.
        client.mkdir(&root, format!("first-{index}"), 0o755).await?;

        let on_file = [
            (&written, write(written.stateid, Stability::Unstable)),
            (&written, op::getattr(&[attr::CHANGE, attr::SIZE])),
            (&synced, write(synced.stateid, Stability::FileSync)),
            (&locked, first_lock(&client, locked.stateid)),
            (&closed, op::close(closed.stateid)),
        ];
        let mut requests = vec![reading];
        requests.extend(on_file.map(|(file, op)| vec![put_fh(&file.handle), op]));
        let name = format!("new-{index}");
        let mkdir = op::create(name, CreateKind::Directory, op::mode(0o755));
        Ok(Self {
            client,
            touch: vec![put_fh(&read.handle), touch],
            mkdir: vec![put_fh(&root), mkdir],
            requests,
        })
    }
}

/// A shell that keeps a file system frozen until its input ends, so that it is thawed even if this
/// program is killed.
struct Frozen(Child);

impl Frozen {
    fn new(disk: &Scratch) -> Result<Self> {
        let point = disk.mount_point().context("it is no mount of our own")?;
        let script = r#"trap '' HUP INT PIPE TERM
            fsfreeze --freeze "$0" || exit; echo; read -r _; fsfreeze --unfreeze "$0""#;
        let shell = Command::new("sh")
            .args(["-c", script])
            .arg(point)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn();
        let mut frozen = Self(shell.context("cannot run sh")?);
        let output = frozen.0.stdout.as_mut().expect("it was piped");
        output.read_exact(&mut [0]).context("cannot freeze")?;
        Ok(frozen)
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        // Waiting closes its input.
        let _ = self.0.wait();
    }
}

/// Keeps a daemon stopped.
struct Stopped(Pid);

impl Stopped {
    fn new(daemon: &Process) -> Result<Self> {
        let stopped = Self(Pid::from_raw(daemon.0.id() as i32));
        kill(stopped.0, Signal::SIGSTOP)?;
        waitpid(stopped.0, Some(WaitPidFlag::WUNTRACED))?;
        Ok(stopped)
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        let _ = kill(self.0, Signal::SIGCONT);
    }
}
