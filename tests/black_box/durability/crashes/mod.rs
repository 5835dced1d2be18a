//! Kills and power cuts at random moments of a mixed workload, checked against what was answered.
//!
//! The export and the state directory share one disk. The seed fixes each client's choices and the
//! plan of the crashes, but not how the clients interleave.

mod contender;
mod record;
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

use contender::{Contender, Lock};
use writer::Writer;

const WRITERS: u32 = 6;
const CONTENDERS: u32 = 4;
const MOMENT: Duration = Duration::from_millis(1);

/// How many rounds a control gets to show its fault.
const CONTROL_ROUNDS: usize = 60;

#[derive(Debug, PartialEq, Eq)]
pub enum Fault {
    LostChange(String),
    ReclaimRefused(Status),
    HeldTwice(Lock, Lock),
}

/// What all clients have been told.
#[derive(Default)]
pub struct Ledger {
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

/// Repeats a call for as long as the server asks for that.
pub async fn patiently<T>(mut call: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    loop {
        match call().await {
            Err(error) if matches!(error.status(), Some(Status::GRACE | Status::DELAY)) => {
                sleep(MOMENT).await;
            }
            outcome => return outcome,
        }
    }
}

pub enum Actor {
    Writer(Writer),
    Contender(Contender),
}

impl Actor {
    /// Makes their files in `export`, and gets their handles through `client`.
    pub async fn cast(export: &Path, client: &Client, random: &mut Rng) -> Result<Vec<Self>> {
        fs::write(export.join("contended"), "").unwrap();
        let (contended, mut actors) = (client.lookup_path("contended").await?, Vec::new());
        for number in 0..WRITERS {
            let writer = Writer::new(export, client, number, random.fork()).await?;
            actors.push(Self::Writer(writer));
        }
        for number in 0..CONTENDERS {
            let contender = Contender::new(contended.clone(), number, random.fork());
            actors.push(Self::Contender(contender));
        }
        Ok(actors)
    }

    /// Connects, and works until something fails.
    pub async fn work(&mut self, server: SocketAddr, ledger: &Ledger) -> Error {
        let Err(error) = match self {
            Self::Writer(writer) => writer.work(server, ledger).await,
            Self::Contender(contender) => contender.work(server, ledger).await,
        };
        error
    }

    pub fn check(&mut self, ledger: &Ledger) {
        if let Self::Writer(writer) = self {
            writer.check(ledger);
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Crash {
    Kill,
    PowerCut,
}

struct Trial {
    server: Server,
    disk: Disk,
    actors: Vec<Actor>,
    ledger: Rc<Ledger>,
    random: Rng,
}

impl Trial {
    async fn new(file_system: FileSystem, options: &str) -> Result<Self> {
        let disk = Disk::new(file_system);
        let setup = Setup {
            export: disk.path().join("export"),
            state_dir: disk.path().join("state"),
            ..Setup::privileged()
        };
        let server = setup.options(options).start();
        let (client, mut random) = (server.client(1).await, Rng::with_seed(seed()));
        let actors = Actor::cast(&server.setup.export, &client, &mut random).await?;
        Ok(Self {
            server,
            disk,
            actors,
            ledger: Rc::default(),
            random,
        })
    }

    /// Starts the server, works until the crash, and checks the files.
    async fn round(&mut self, crash: Crash) {
        if crash == Crash::PowerCut {
            // The records have adopted what unanswered requests did before the last kill.
            self.disk.sync();
        }
        self.server.restart();
        LocalSet::new().run_until(self.work_until_killed()).await;
        if crash == Crash::PowerCut {
            self.disk.cut_power();
        }
        for actor in &mut self.actors {
            actor.check(&self.ledger);
        }
    }

    async fn work_until_killed(&mut self) {
        let mut tasks = JoinSet::new();
        for mut actor in self.actors.drain(..) {
            let (address, ledger) = (self.server.address(), Rc::clone(&self.ledger));
            tasks.spawn_local(async move {
                let error = actor.work(address, &ledger).await;
                (actor, error)
            });
        }
        // Counting answers keeps the moment independent of the machine's speed. With none, the
        // kill falls among the reconnections and reclaims.
        let answers = if self.random.u8(..5) == 0 {
            0
        } else {
            self.random.usize(1..150)
        };
        let enough = self.ledger.changes.get() + answers;
        let moment = async {
            sleep(MOMENT * self.random.u32(1..10)).await;
            while self.ledger.changes.get() < enough {
                sleep(MOMENT).await;
            }
        };
        tokio::select! {
            () = in_time("answers", moment) => {}
            Some(ended) = tasks.join_next() => panic!("before the kill: {}", ended.unwrap().1),
        }
        std::thread::sleep(Duration::from_micros(self.random.u64(..500)));
        self.server.kill();
        for (actor, error) in in_time("the clients to notice", tasks.join_all()).await {
            assert!(
                matches!(error, Error::Disconnected(_) | Error::Connect { .. }),
                "{error}"
            );
            self.actors.push(actor);
        }
    }

    fn found(&self, wanted: fn(&Fault) -> bool) -> bool {
        self.ledger.faults.borrow().iter().any(wanted)
    }
}

async fn nothing_answered_is_lost(file_system: FileSystem) -> Result<()> {
    let mut trial = Trial::new(file_system, "sync").await?;
    let (cuts, kills_per_cut) = sized((3, 2), (25, 4));
    for cut in 0..cuts {
        for crash in std::iter::repeat_n(Crash::Kill, kills_per_cut).chain([Crash::PowerCut]) {
            trial.round(crash).await;
            assert_eq!(*trial.ledger.faults.borrow(), [], "after {cut} power cuts");
        }
    }
    let Ledger {
        changes,
        unanswered,
        grants,
        denials,
        reclaims,
        ..
    } = &*trial.ledger;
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
        let mut trial = Trial::new(file_system, "async").await?;
        let is_loss = |fault: &Fault| matches!(fault, Fault::LostChange(_));
        for _ in 0..CONTROL_ROUNDS {
            if !trial.found(is_loss) {
                trial.round(Crash::PowerCut).await;
            }
        }
        assert!(trial.found(is_loss), "{file_system:?}");
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn the_check_finds_a_lock_held_twice_once_the_client_records_are_lost() -> Result<()> {
    let mut trial = Trial::new(FileSystem::Ext4, "sync").await?;
    let is_double = |fault: &Fault| matches!(fault, Fault::HeldTwice(..));
    for _ in 0..CONTROL_ROUNDS {
        if !trial.found(is_double) {
            trial.round(Crash::Kill).await;
            fs::remove_file(trial.server.setup.state_dir.join("clients.redb")).unwrap();
        }
    }
    assert!(trial.found(is_double));
    assert!(trial.found(|fault| *fault == Fault::ReclaimRefused(Status::NO_GRACE)));
    Ok(())
}
