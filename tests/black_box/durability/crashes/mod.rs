//! Kills and power cuts at random moments of a mixed workload, checked against the replies that
//! clients got.
//!
//! The export and the state directory share one disk. The seed fixes each client's choices and the
//! plan of the crashes, but not how the clients interleave.

mod expected_files;
mod locker;
mod writer;

use std::cell::{Cell, RefCell};
use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use nfs4_client::{Client, Error, Result};
use nfs4_tests::{Disk, FileSystem, Server, Setup, in_time, seed, sized};
use nfs4_wire::Status;
use tokio::task::{JoinSet, LocalSet};
use tokio::time::sleep;

use locker::{Lock, Locker};
use writer::Writer;

const WRITERS: u32 = 6;
const LOCKERS: u32 = 4;
const MOMENT: Duration = Duration::from_millis(1);

/// How many rounds a control gets to show its fault.
const CONTROL_ROUNDS: usize = 60;

#[derive(Debug, PartialEq, Eq)]
pub enum Fault {
    LostChange(String),
    ReclaimRefused(Status),
    HeldTwice(Lock, Lock),
}

/// The locks, counts and faults that all clients have seen.
#[derive(Default)]
pub struct Outcomes {
    locks: RefCell<Vec<Lock>>,
    pub faults: RefCell<Vec<Fault>>,
    pub changes: Cell<usize>,
    unanswered: Cell<usize>,
    pub grants: Cell<usize>,
    denials: Cell<usize>,
    pub reclaims: Cell<usize>,
}

fn count(counter: &Cell<usize>) {
    counter.set(counter.get() + 1);
}

/// Repeats a call while the server answers GRACE or DELAY.
pub async fn retry_while_delayed<T>(mut call: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    loop {
        match call().await {
            Err(error) if matches!(error.status(), Some(Status::GRACE | Status::DELAY)) => {
                sleep(MOMENT).await;
            }
            outcome => return outcome,
        }
    }
}

pub enum WorkloadClient {
    Writer(Writer),
    Locker(Locker),
}

impl WorkloadClient {
    /// Makes the clients' files in `export`, and gets the files' handles through `client`.
    pub async fn create_all(export: &Path, client: &Client, random: &mut Rng) -> Result<Vec<Self>> {
        fs::write(export.join("contended"), "").unwrap();
        let (contended, mut load_clients) = (client.lookup_path("contended").await?, Vec::new());
        for number in 0..WRITERS {
            let writer = Writer::new(export, client, number, random.fork()).await?;
            load_clients.push(Self::Writer(writer));
        }
        for number in 0..LOCKERS {
            let locker = Locker::new(contended.clone(), number, random.fork());
            load_clients.push(Self::Locker(locker));
        }
        Ok(load_clients)
    }

    /// Connects, and works until something fails.
    pub async fn work(&mut self, server: SocketAddr, outcomes: &Outcomes) -> Error {
        let Err(error) = match self {
            Self::Writer(writer) => writer.work(server, outcomes).await,
            Self::Locker(locker) => locker.work(server, outcomes).await,
        };
        error
    }

    pub fn check(&mut self, outcomes: &Outcomes) {
        if let Self::Writer(writer) = self {
            writer.check(outcomes);
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Crash {
    Kill,
    PowerCut,
}

struct CrashTest {
    server: Server,
    disk: Disk,
    load_clients: Vec<WorkloadClient>,
    outcomes: Rc<Outcomes>,
    random: Rng,
}

impl CrashTest {
    async fn new(file_system: FileSystem, options: &str) -> Result<Self> {
        let disk = Disk::new(file_system);
        let setup = Setup {
            export: disk.path().join("export"),
            state_dir: disk.path().join("state"),
            ..Setup::privileged()
        };
        let server = setup.options(options).start();
        let (client, mut random) = (server.client(1).await, Rng::with_seed(seed()));
        let load_clients =
            WorkloadClient::create_all(&server.setup.export, &client, &mut random).await?;
        Ok(Self {
            server,
            disk,
            load_clients,
            outcomes: Rc::default(),
            random,
        })
    }

    /// Starts the server, works until the crash, and checks the files.
    async fn round(&mut self, crash: Crash) {
        if crash == Crash::PowerCut {
            // The expected files include the effects of requests that the last kill left
            // unanswered, which may not be on disk yet.
            self.disk.sync();
        }
        self.server.restart();
        LocalSet::new().run_until(self.work_until_killed()).await;
        if crash == Crash::PowerCut {
            self.disk.cut_power();
        }
        for load_client in &mut self.load_clients {
            load_client.check(&self.outcomes);
        }
    }

    async fn work_until_killed(&mut self) {
        let mut tasks = JoinSet::new();
        for mut load_client in self.load_clients.drain(..) {
            let (address, outcomes) = (self.server.address(), Rc::clone(&self.outcomes));
            tasks.spawn_local(async move {
                let error = load_client.work(address, &outcomes).await;
                (load_client, error)
            });
        }
        // Counting answers keeps the moment independent of the machine's speed. With none, the
        // kill falls among the reconnections and reclaims.
        let answers = if self.random.u8(..5) == 0 {
            0
        } else {
            self.random.usize(1..150)
        };
        let enough = self.outcomes.changes.get() + answers;
        let moment = async {
            sleep(MOMENT * self.random.u32(1..10)).await;
            while self.outcomes.changes.get() < enough {
                sleep(MOMENT).await;
            }
        };
        tokio::select! {
            () = in_time("answers", moment) => {}
            Some(ended) = tasks.join_next() => panic!("before the kill: {}", ended.unwrap().1),
        }
        std::thread::sleep(Duration::from_micros(self.random.u64(..500)));
        self.server.kill();
        for (load_client, error) in in_time("the clients to notice", tasks.join_all()).await {
            assert!(
                matches!(error, Error::Disconnected(_) | Error::Connect { .. }),
                "{error}"
            );
            self.load_clients.push(load_client);
        }
    }

    fn found(&self, wanted: fn(&Fault) -> bool) -> bool {
        self.outcomes.faults.borrow().iter().any(wanted)
    }
}

async fn nothing_answered_is_lost(file_system: FileSystem) -> Result<()> {
    let mut test = CrashTest::new(file_system, "sync").await?;
    let (cuts, kills_per_cut) = sized((3, 2), (25, 4));
    for cut in 0..cuts {
        for crash in std::iter::repeat_n(Crash::Kill, kills_per_cut).chain([Crash::PowerCut]) {
            test.round(crash).await;
            assert_eq!(*test.outcomes.faults.borrow(), [], "after {cut} power cuts");
        }
    }
    let Outcomes {
        changes,
        unanswered,
        grants,
        denials,
        reclaims,
        ..
    } = &*test.outcomes;
    let counts = [changes, unanswered, grants, denials, reclaims].map(Cell::get);
    let [changes, unanswered, grants, denials, reclaims] = counts;
    println!(
        "{file_system:?}: {} kills, {cuts} power cuts; {changes} changes answered, {unanswered} cut \
         short; {grants} locks granted, {denials} denied, {reclaims} reclaimed",
        cuts * kills_per_cut
    );
    assert!(!counts.contains(&0), "part of the workload did not run");
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn nothing_answered_is_lost_on_ext4() -> Result<()> {
    nothing_answered_is_lost(FileSystem::Ext4).await
}

#[tokio::test]
#[ignore = "needs root"]
async fn nothing_answered_is_lost_on_xfs() -> Result<()> {
    nothing_answered_is_lost(FileSystem::Xfs).await
}

#[tokio::test]
#[ignore = "needs root"]
async fn the_check_finds_what_an_async_export_loses() -> Result<()> {
    for file_system in [FileSystem::Ext4, FileSystem::Xfs] {
        let mut test = CrashTest::new(file_system, "async").await?;
        let is_loss = |fault: &Fault| matches!(fault, Fault::LostChange(_));
        for _ in 0..CONTROL_ROUNDS {
            if !test.found(is_loss) {
                test.round(Crash::PowerCut).await;
            }
        }
        assert!(test.found(is_loss), "{file_system:?}");
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn the_check_finds_a_lock_held_twice_once_the_client_records_are_lost() -> Result<()> {
    let mut test = CrashTest::new(FileSystem::Ext4, "sync").await?;
    let is_double = |fault: &Fault| matches!(fault, Fault::HeldTwice(..));
    for _ in 0..CONTROL_ROUNDS {
        if !test.found(is_double) {
            test.round(Crash::Kill).await;
            fs::remove_file(test.server.setup.state_dir.join("clients.redb")).unwrap();
        }
    }
    assert!(test.found(is_double));
    assert!(test.found(|fault| *fault == Fault::ReclaimRefused(Status::NO_GRACE)));
    Ok(())
}
