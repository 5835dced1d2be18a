//! Background tasks that panic or get stuck.

use std::fs;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use nfs4_client::{Client, ClientOptions, Open, Result};
use nfs4_export::BackgroundTasks;
use nfs4_tests::http::{get, with_metrics};
use nfs4_tests::{Disk, FileSystem, ServiceManager, Setup, StatefulClient, eventually};
use parking_lot::Mutex;

use crate::in_process::InProcessServer;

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
    server: InProcessServer,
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
        let server = InProcessServer::configured(|config| config.background = tasks.clone());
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
        let mut stateful = StatefulClient::new(Client::connect(address, options).await?).await?;
        stateful.obtain_delegation("file", Open::read()).await?;
        fs::remove_file(file).unwrap();
        stateful.recall().await;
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
async fn while_records_hang(is_exported: bool, check: fn(&ServiceManager)) -> Result<()> {
    let (disk, manager) = (Disk::new(FileSystem::Ext4), ServiceManager::create());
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
        manager.discard_messages();
        let (code, body) = get(&server, "/healthz");
        Ok(code == 503 && body.contains("failed: the task `records` has been stuck"))
    })
    .await?;
    server.wait_for_log("`records` has been stuck");
    manager.discard_messages();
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
async fn a_task_stuck_on_a_hung_export_does_not_starve_the_watchdog() -> Result<()> {
    while_records_hang(true, |manager| assert_eq!(manager.next(), "WATCHDOG=1\n")).await
}
