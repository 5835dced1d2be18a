//! The log and the background tasks.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::process::Child;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use nfs4_client::{Client, ClientOptions, Open, Result};
use nfs4_export::BackgroundTasks;
use nfs4_tests::{Disk, FileSystem, InProcess, Party, Setup, eventually, nfs4d};
use nfs4_wire::{CompoundArgs, Op};
use nix::libc::O_NONBLOCK;
use nix::sys::signal::{Signal, kill};
use nix::sys::stat::Mode;
use nix::unistd::Pid;
use parking_lot::Mutex;
use serde_json::Value;
use tempfile::TempDir;

use crate::administration::commands::run;
use crate::administration::monitoring::{get, get_at, metrics_address, with_metrics};
use crate::administration::service_manager::Manager;

/// A pipe that is read only when the test says so.
pub struct Pipe {
    ends: File,
    text: String,
    home: TempDir,
}

impl Pipe {
    pub fn new() -> Self {
        let home = tempfile::tempdir().unwrap();
        let path = home.path().join("pipe");
        nix::unistd::mkfifo(&path, Mode::S_IRWXU).unwrap();
        let mut options = File::options();
        options.read(true).write(true).custom_flags(O_NONBLOCK);
        let (ends, text) = (options.open(path).unwrap(), String::new());
        Self { ends, text, home }
    }

    fn path(&self) -> PathBuf {
        self.home.path().join("pipe")
    }

    /// A writing end that waits while the pipe is full.
    pub fn writer(&self) -> File {
        File::options().write(true).open(self.path()).unwrap()
    }

    pub fn fill(&mut self) {
        while self.ends.write(b"\n").is_ok() {}
    }

    async fn read_until(&mut self, wanted: &str) -> Result<()> {
        eventually(wanted, async || {
            let _ = self.ends.read_to_string(&mut self.text);
            Ok(self.text.contains(wanted))
        })
        .await
    }
}

/// At the debug level, this logs more than the server keeps.
async fn provoke_lines(client: &Client) -> Result<()> {
    let mut request = CompoundArgs::new(0, vec![Op::PutRootFh; 1000]);
    request.tag = vec![0; 1000].into();
    let connection = client.connection();
    for _ in 0..2 {
        let reply = connection.compound(client.credential(), &request).await?;
        assert!(reply.status.is_ok());
    }
    Ok(())
}

#[tokio::test]
async fn lines_that_nobody_reads_are_dropped_and_counted() -> Result<()> {
    let mut log = Pipe::new();
    let script = format!(r#"exec "$@" 2>{}"#, log.path().display());
    let setup = Setup {
        wrapper: ["sh", "-c", &script, "sh"].map(String::from).into(),
        ..with_metrics(Setup::privileged())
    };
    let setup = setup.flag("--log-level", "debug");
    let mut server = setup.flag("--health-timeout", "1").start();
    log.read_until("/metrics").await?;
    let http = metrics_address(&log.text);

    log.fill();
    let client = server.client(0).await;
    provoke_lines(&client).await?;
    let (_, metrics) = get_at(http, "/metrics");
    let count = |line: &str| Some(line.strip_prefix("nfs4d_log_lines_dropped_total ")?.into());
    let dropped: String = metrics.lines().find_map(count).unwrap();
    assert_ne!(dropped, "0");
    eventually("a warning from a healthy server", async || {
        let (code, body) = get_at(http, "/healthz");
        Ok(code == 200 && body.contains("warning: the task `log` has been stuck"))
    })
    .await?;

    log.read_until(&format!("dropped {dropped} lines")).await?;
    log.fill();
    client.renew().await?;
    assert!(server.stop().success());
    Ok(())
}

struct KilledOnDrop(Child);

impl Drop for KilledOnDrop {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[tokio::test]
async fn the_server_starts_and_stops_while_neither_output_is_read() -> Result<()> {
    let mut output = Pipe::new();
    output.fill();
    let home = output.home.path();
    fs::create_dir(home.join("export")).unwrap();
    let mut command = nfs4d();
    command.current_dir(home).env("NFS4D_STATE_DIR", "state");
    command.args(["serve", "export", "-oinsecure", "--listen=127.0.0.1:0"]);
    command.stdout(output.writer()).stderr(output.writer());
    let mut server = KilledOnDrop(command.spawn().unwrap());
    let server = &mut server.0;

    let mut status = Value::Null;
    eventually("the start", async || {
        let arguments = ["status", "--json", "--state-dir"];
        let (_, text, _) = run(nfs4d().args(arguments).arg(home.join("state")));
        status = serde_json::from_str(&text).unwrap_or_default();
        Ok(!status.is_null())
    })
    .await?;
    let address = status["address"].as_str().unwrap().parse().unwrap();
    let served = Client::connect(address, ClientOptions::minor(1)).await;
    kill(Pid::from_raw(server.id() as i32), Signal::SIGTERM).unwrap();
    eventually("the exit", async || {
        Ok(server.try_wait().unwrap().is_some())
    })
    .await?;
    assert!(server.wait().unwrap().success());
    served.map(drop)
}

enum Fault {
    Panic,
    /// Until the sender is dropped.
    Stall(mpsc::Receiver<()>),
}

/// A server whose tasks' next steps meet the faults that are given.
struct Faulty {
    faults: Arc<Mutex<Vec<(&'static str, Fault)>>>,
    failed: Arc<Mutex<Vec<&'static str>>>,
    tasks: BackgroundTasks,
    server: InProcess,
}

impl Faulty {
    fn start() -> Self {
        let faults = Arc::<Mutex<Vec<(&str, Fault)>>>::default();
        let failed = Arc::<Mutex<Vec<_>>>::default();
        let (due, reports) = (Arc::clone(&faults), Arc::clone(&failed));
        let before_step = move |task| {
            let fault = due.lock().pop_if(|(name, _)| *name == task);
            match fault {
                Some((_, Fault::Panic)) => panic!("a fault in {task}"),
                Some((_, Fault::Stall(released))) => _ = released.recv(),
                None => {}
            }
        };
        let tasks = BackgroundTasks::with_hook(move |task| reports.lock().push(task), before_step);
        let server = InProcess::configured(|config| config.background = tasks.clone());
        Self {
            faults,
            failed,
            tasks,
            server,
        }
    }

    fn add(&self, task: &'static str, fault: Fault) {
        self.faults.lock().push((task, fault));
    }

    /// Gives each task some work.
    async fn use_all_tasks(&self) -> Result<()> {
        let (address, file) = (self.server.address(), self.server.path("file"));
        fs::write(&file, "").unwrap();
        let options = ClientOptions::minor(1).with_callbacks();
        let mut party = Party::new(Client::connect(address, options).await?).await?;
        party.obtain_delegation("file", Open::read()).await?;
        fs::remove_file(file).unwrap();
        party.recall().await;
        Ok(())
    }

    async fn until_failed(&self, task: &str) -> Result<()> {
        eventually(task, async || Ok(self.failed.lock().contains(&task))).await
    }
}

#[tokio::test]
async fn the_tick_and_the_listener_start_again_after_a_panic() -> Result<()> {
    let faulty = Faulty::start();
    faulty.add("listener", Fault::Panic);
    let lost = Client::connect(faulty.server.address(), ClientOptions::minor(1)).await;
    assert!(lost.is_err());
    faulty.add("tick", Fault::Panic);
    faulty.add("tick", Fault::Panic);
    eventually("two ticks", async || Ok(faulty.faults.lock().is_empty())).await?;
    faulty.use_all_tasks().await?;
    assert!(faulty.failed.lock().is_empty());
    Ok(())
}

#[tokio::test]
async fn a_task_that_keeps_panicking_has_failed() -> Result<()> {
    let faulty = Faulty::start();
    for _ in 0..5 {
        faulty.add("listener", Fault::Panic);
    }
    for _ in 0..5 {
        std::net::TcpStream::connect(faulty.server.address()).unwrap();
    }
    faulty.until_failed("listener").await
}

#[tokio::test]
async fn a_panic_in_work_that_must_not_be_lost_is_a_failure() -> Result<()> {
    for task in ["effects", "records", "guards"] {
        let faulty = Faulty::start();
        faulty.add(task, Fault::Panic);
        tokio::select! {
            failed = faulty.until_failed(task) => failed?,
            _ = faulty.use_all_tasks() => faulty.until_failed(task).await?,
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_task_that_is_stuck_is_named_and_an_idle_one_is_not() -> Result<()> {
    for task in ["tick", "listener", "effects", "records", "guards"] {
        let faulty = Faulty::start();
        let (release, released) = mpsc::channel();
        faulty.add(task, Fault::Stall(released));
        let stuck = |millis| faulty.tasks.stuck(Duration::from_millis(millis));
        let is_named = async || Ok(matches!(&stuck(50)[..], [only] if only.name == task));
        let watch = async {
            let _release = release;
            eventually(task, is_named).await
        };
        tokio::try_join!(watch, faulty.use_all_tasks())?;
        eventually("rest", async || Ok(stuck(0).is_empty())).await?;
    }
    Ok(())
}

/// Freezes the state directory's disk under the record writer, and has `check` look at the watchdog.
async fn while_records_hang(is_exported: bool, check: fn(&Manager)) -> Result<()> {
    let (disk, manager) = (Disk::new(FileSystem::Ext4), Manager::new());
    let setup = Setup {
        state_dir: disk.path().join("state"),
        ..with_metrics(manager.setup(&["WATCHDOG_USEC=400000"]))
    };
    let mut table = "$ 127.0.0.1(ro,insecure)\n".to_owned();
    if is_exported {
        table += &format!("{} 127.0.0.1(rw)", disk.path().display());
    }
    let server = setup.exports(&table).flag("--health-timeout", "1").start();
    server.write_file("file", "");
    let (frozen, address) = (disk.freeze(), server.address());
    let export = server.setup.export.to_str().unwrap()[1..].to_owned();
    tokio::spawn(async move {
        let client = Client::connect(address, ClientOptions::minor(1)).await?;
        let (mut owner, root) = (client.open_owner("a"), client.lookup_path(&export).await?);
        owner.open(&root, "file", Open::read()).await.map(drop)
    });
    eventually("a failure", async || {
        manager.catch_up();
        let (code, body) = get(&server, "/healthz");
        Ok(code == 503 && body.contains("failed: the task `records` has been stuck"))
    })
    .await?;
    server.wait_for_log("`records` has been stuck");
    manager.catch_up();
    check(&manager);
    drop(frozen);
    assert_eq!(manager.next(), "WATCHDOG=1\n");
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_stuck_task_starves_the_watchdog() -> Result<()> {
    while_records_hang(false, |manager| manager.expect_silence()).await
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_task_that_is_stuck_beside_a_hung_export_does_not() -> Result<()> {
    while_records_hang(true, |manager| assert_eq!(manager.next(), "WATCHDOG=1\n")).await
}
