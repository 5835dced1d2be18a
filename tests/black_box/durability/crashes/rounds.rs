//! One run of the server under the workload, and the ways in which it ends.

use std::cell::Cell;
use std::fs;
use std::rc::Rc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use nfs4_client::{Error, Result};
use nfs4_tests::{Disk, FileSystem, Server, Setup, in_time, seed};
use nix::sys::signal::{Signal, kill};
use tokio::task::{JoinSet, LocalSet};
use tokio::time::{sleep, timeout};

use super::workload::{Fault, MOMENT, Outcomes, WorkloadClient};

/// A late client comes back by then, since the others may be waiting for it.
const LATEST: Duration = Duration::from_millis(200);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Kill,
    PowerCut,
    /// SIGTERM.
    Stop,
    KillInStop,
    PowerCutInStop,
}

impl Ending {
    fn cuts_power(self) -> bool {
        matches!(self, Self::PowerCut | Self::PowerCutInStop)
    }
}

pub enum Workload {
    /// Writers in every minor version, and lockers with sessions.
    Mixed,
    /// Lockers alone, one in each of these minor versions.
    Lockers(&'static [u32]),
}

pub struct CrashTest {
    pub server: Server,
    disk: Disk,
    load_clients: Vec<WorkloadClient>,
    pub outcomes: Rc<Outcomes>,
    pub endings: Vec<Ending>,
    /// How many kills found the server still stopping.
    pub stops_cut_short: usize,
    /// How long the last whole stop took.
    stop_time: Duration,
    random: Rng,
}

impl CrashTest {
    pub async fn new(file_system: FileSystem, setup: Setup, workload: Workload) -> Result<Self> {
        let disk = Disk::new(file_system);
        let setup = Setup {
            export: disk.path().join("export"),
            state_dir: disk.path().join("state"),
            ..setup
        };
        let server = setup.start();
        let (client, mut random) = (server.client(1).await, Rng::with_seed(seed()));
        let export = &server.setup.export;
        let load_clients = match workload {
            Workload::Mixed => WorkloadClient::create_all(export, &client, &mut random).await?,
            Workload::Lockers(minors) => {
                WorkloadClient::create_lockers(export, &client, minors, &mut random).await?
            }
        };
        Ok(Self {
            server,
            disk,
            load_clients,
            outcomes: Rc::default(),
            endings: Vec::new(),
            stops_cut_short: 0,
            stop_time: Duration::ZERO,
            random,
        })
    }

    /// Starts the server, works until the ending, and checks the files.
    pub async fn round(&mut self, ending: Ending) {
        if ending.cuts_power() {
            // The expected files include the effects of requests that the last kill left
            // unanswered, which may not be on disk yet.
            self.disk.sync();
        }
        self.server.restart();
        LocalSet::new().run_until(self.work_until(ending)).await;
        if ending.cuts_power() {
            self.disk.cut_power();
        }
        for load_client in &mut self.load_clients {
            load_client.check(&self.outcomes);
        }
        self.endings.push(ending);
    }

    pub fn found(&self, wanted: fn(&Fault) -> bool) -> bool {
        self.outcomes.faults.borrow().iter().any(wanted)
    }

    async fn work_until(&mut self, ending: Ending) {
        let (mut tasks, is_over) = (JoinSet::new(), Rc::new(Cell::new(false)));
        for mut load_client in self.load_clients.drain(..) {
            let (address, outcomes) = (self.server.address(), Rc::clone(&self.outcomes));
            let lateness = (self.random.u8(..3) == 0).then(|| self.random.usize(1..100));
            let is_over = Rc::clone(&is_over);
            tasks.spawn_local(async move {
                if let Some(answers) = lateness {
                    stay_away(&load_client, answers, &outcomes, &is_over).await;
                    if is_over.get() {
                        return (load_client, None);
                    }
                }
                let error = load_client.work(address, &outcomes).await;
                (load_client, Some(error))
            });
        }
        // Counting answers keeps the moment independent of the machine's speed. With none, the
        // ending falls among the reconnections and reclaims.
        let answers = match self.endings.last() {
            _ if self.random.u8(..5) == 0 => 0,
            Some(Ending::Stop) if ending != Ending::Stop => self.random.usize(1..40),
            _ => self.random.usize(1..150),
        };
        let enough = self.outcomes.answers() + answers;
        let moment = async {
            sleep(MOMENT * self.random.u32(1..10)).await;
            while self.outcomes.answers() < enough {
                sleep(MOMENT).await;
            }
        };
        tokio::select! {
            () = in_time("answers", moment) => {}
            Some(ended) = tasks.join_next() => panic!("before the end: {:?}", ended.unwrap().1),
        }
        is_over.set(true);
        std::thread::sleep(Duration::from_micros(self.random.u64(..500)));
        self.end(ending).await;
        for (load_client, error) in in_time("the clients to notice", tasks.join_all()).await {
            assert!(
                matches!(
                    error,
                    None | Some(Error::Disconnected(_) | Error::Connect { .. })
                ),
                "{error:?}"
            );
            self.load_clients.push(load_client);
        }
    }

    /// The clients go on working while the server stops.
    async fn end(&mut self, ending: Ending) {
        if matches!(ending, Ending::Kill | Ending::PowerCut) {
            return self.server.kill();
        }
        let began = Instant::now();
        kill(self.server.pid(), Signal::SIGTERM).unwrap();
        if ending == Ending::Stop {
            let exit = async {
                while !self.has_exited() {
                    sleep(MOMENT).await;
                }
            };
            in_time("the stop", exit).await;
            self.stop_time = began.elapsed();
            assert!(self.server.stop().success());
        } else {
            sleep(self.stop_time.mul_f64(self.random.f64())).await;
            self.stops_cut_short += usize::from(!self.has_exited());
            self.server.kill();
        }
    }

    fn has_exited(&self) -> bool {
        let status = fs::read_to_string(format!("/proc/{}/status", self.server.pid()));
        status.unwrap().contains("State:\tZ")
    }
}

/// Returns once the other clients have had that many `answers`, so that they are served early.
async fn stay_away(
    client: &WorkloadClient,
    answers: usize,
    outcomes: &Outcomes,
    is_over: &Cell<bool>,
) {
    let (away, holders) = (&outcomes.holders_away, usize::from(client.holds_a_lock()));
    let enough = outcomes.answers() + answers;
    away.set(away.get() + holders);
    let others_work = async {
        while outcomes.answers() < enough && !is_over.get() {
            sleep(MOMENT).await;
        }
    };
    let _ = timeout(LATEST, others_work).await;
    away.set(away.get() - holders);
}
