//! Clients write and hold locks while a machine or an etcd member fails.
//!
//! With `--nocapture`, each test prints the time from its fault to the first new OPEN.
//! The logs go to standard error.

use std::cell::Cell;
use std::fs;
use std::rc::Rc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use nfs4_client::{Client, ClientOptions, Error, Open, Outcome, Result};
use nfs4_tests::{POLL, eventually, in_time, seed, sized};
use nfs4_wire::{FileHandle, LockType, Status};
use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP};
use tokio::task::{JoinSet, LocalSet};
use tokio::time::sleep;

use super::etcd::Authentication;
use super::group::{ETCD_TIMEOUT, Group, SERVICE, until_service_listens};
use super::machine::Machine;
use super::network::signal;
use crate::durability::crashes::{Outcomes, WorkloadClient, retry_while_delayed};

#[derive(Clone, Copy, Debug)]
enum Fault {
    KillBoth,
    KillServer,
    KillSupervisor,
    PauseBoth,
    PauseServer,
    PauseSupervisor,
    CutFromEtcd,
    Handover,
}

/// Clients that come back to the service address whenever they lose their server.
struct Workload {
    outcomes: Rc<Outcomes>,
    reconnections: Rc<Cell<usize>>,
    load_clients: JoinSet<Error>,
}

impl Workload {
    async fn start(group: &Group) -> Result<Self> {
        let client = Client::connect(SERVICE, ClientOptions::minor(1)).await?;
        let clients =
            WorkloadClient::create_all(&group.path("export"), &client, &mut Rng::with_seed(seed()))
                .await?;
        let mut workload = Self {
            outcomes: Rc::default(),
            reconnections: Rc::default(),
            load_clients: JoinSet::new(),
        };
        for mut load_client in clients {
            let (outcomes, reconnections) = (
                Rc::clone(&workload.outcomes),
                Rc::clone(&workload.reconnections),
            );
            workload.load_clients.spawn_local(async move {
                loop {
                    let error = load_client.work(SERVICE, &outcomes).await;
                    if !is_outage(&error) {
                        return error;
                    }
                    until_service_listens().await;
                    load_client.check(&outcomes);
                    reconnections.set(reconnections.get() + 1);
                }
            });
        }
        workload.make_progress().await?;
        Ok(workload)
    }

    async fn make_progress(&mut self) -> Result<()> {
        let outcomes = &self.outcomes;
        let (changes, grants) = (outcomes.changes.get() + 50, outcomes.grants.get() + 10);
        eventually("the clients to work", async || {
            if let Some(ended) = self.load_clients.try_join_next() {
                return Err(ended.unwrap());
            }
            Ok(outcomes.changes.get() > changes && outcomes.grants.get() > grants)
        })
        .await?;
        assert_eq!(*outcomes.faults.borrow(), []);
        Ok(())
    }
}

fn is_outage(error: &Error) -> bool {
    matches!(error, Error::Disconnected(_) | Error::Connect { .. })
}

/// A client that holds one lock through every fault, and polls so as to notice a fault at once.
struct Holder {
    client: Client,
    file: FileHandle,
}

impl Holder {
    async fn new() -> Result<Self> {
        let client = Client::connect(SERVICE, ClientOptions::minor(1)).await?;
        let root = client.root().await?;
        client.create_file(&root, "held", 0o644).await?;
        let (mut opener, mut locker) = (client.open_owner("opener"), client.lock_owner("locker"));
        let file = opener.open(&root, "held", Open::read_write()).await?;
        locker
            .lock(&mut opener, &file, LockType::Write, 0, 1)
            .await?;
        let file = file.handle;
        Ok(Self { client, file })
    }

    /// Returns once it has lost its server, and has created `name` through the next.
    async fn survive_fault(&mut self, name: &str) -> Result<()> {
        while self.client.renew().await.is_ok() {
            sleep(POLL).await;
        }
        loop {
            until_service_listens().await;
            match self.reconnect(name).await {
                // A dying server's listener can outlast its connections.
                Err(error) if is_outage(&error) => {}
                outcome => return outcome,
            }
        }
    }

    async fn reconnect(&mut self, name: &str) -> Result<()> {
        let client = Client::connect(SERVICE, self.client.options().clone().reclaiming()).await?;
        let (mut opener, mut locker) = (client.open_owner("opener"), client.lock_owner("locker"));
        let file = opener.reclaim(&self.file, Open::read_write()).await?;
        locker.reclaim = true;
        locker
            .lock(&mut opener, &file, LockType::Write, 0, 1)
            .await?;
        client.reclaim_complete().await?;
        let root = client.root().await?;
        retry_while_delayed(async || client.create_file(&root, name, 0o644).await).await?;
        self.client = client;
        Ok(())
    }
}

impl Fault {
    async fn inject(self, machine: &Machine, server: u32) {
        let supervisor = machine.supervisor_pid();
        match self {
            Self::KillBoth => {
                // Stopped first, so that neither can answer the other's death.
                signal(server, SIGSTOP);
                signal(supervisor, SIGSTOP);
                signal(server, SIGKILL);
                signal(supervisor, SIGKILL);
            }
            Self::KillServer => signal(server, SIGKILL),
            Self::KillSupervisor => signal(supervisor, SIGKILL),
            Self::PauseBoth => [server, supervisor]
                .into_iter()
                .for_each(|it| signal(it, SIGSTOP)),
            Self::PauseServer => signal(server, SIGSTOP),
            Self::PauseSupervisor => signal(supervisor, SIGSTOP),
            Self::CutFromEtcd => machine.host.cut_from_etcd(),
            Self::Handover => {
                // The clients share this thread, and must go on meanwhile.
                let mut command = nfs4_tests::nfs4d();
                command
                    .args(["handover", "--state-dir"])
                    .arg(&machine.state_dir);
                let handover = std::thread::spawn(move || nfs4_tests::run_to_exit(&mut command));
                while !handover.is_finished() {
                    sleep(POLL).await;
                }
                let output = handover.join().unwrap();
                assert!(output.status.success(), "{output:?}");
            }
        }
    }

    fn repair(self, machine: &mut Machine) {
        match self {
            Self::KillBoth | Self::KillSupervisor => machine.start(),
            Self::PauseBoth | Self::PauseSupervisor => signal(machine.supervisor_pid(), SIGCONT),
            Self::CutFromEtcd => machine.host.reconnect(),
            Self::KillServer | Self::PauseServer | Self::Handover => {}
        }
    }
}

async fn service_moves_and_nothing_is_lost(fault: Fault) -> Result<()> {
    let mut group = Group::new(3, Authentication::default());
    group.start().await;
    let mut workload = Workload::start(&group).await?;
    let mut holder = Holder::new().await?;
    let (mut times, mut random) = (Vec::new(), Rng::with_seed(seed()));
    for round in 0..sized(1, 20) {
        let (old, new) = (round % 2, (round + 1) % 2);
        let server = group.machines[old].server_pid();
        // Anywhere between two heartbeats.
        sleep(Duration::from_millis(random.u64(..500))).await;
        let (start, reconnections) = (Instant::now(), workload.reconnections.get());
        let reopen = async {
            let outcome = in_time("an OPEN", holder.survive_fault(&round.to_string())).await;
            times.push(start.elapsed());
            outcome
        };
        tokio::join!(fault.inject(&group.machines[old], server), reopen).1?;
        group.machines[new].until_serving().await;
        fault.repair(&mut group.machines[old]);
        group.machines[old].until_standing_by().await;
        workload.make_progress().await?;
        // A client that has reconnected has compared the disk with its replies.
        assert!(workload.reconnections.get() >= reconnections + workload.load_clients.len());
        assert!(!group.events().contains(&"two servers".into()));
    }
    let outcomes = &workload.outcomes;
    times.sort();
    let [least, median, most] = [0, times.len() / 2, times.len() - 1].map(|at| times[at]);
    println!(
        "{fault:?}: {} runs, first new OPEN after {least:.2?} to {most:.2?}, median {median:.2?}; \
         {} changes answered, {} locks reclaimed",
        times.len(),
        outcomes.changes.get(),
        outcomes.reclaims.get() + times.len()
    );
    Ok(())
}

macro_rules! faults {
    ($($test:ident: $fault:ident,)*) => {$(
        #[tokio::test]
        #[ignore = "needs root and etcd"]
        async fn $test() -> Result<()> {
            LocalSet::new().run_until(service_moves_and_nothing_is_lost(Fault::$fault)).await
        }
    )*};
}

faults! {
    server_and_supervisor_killed: KillBoth,
    server_killed: KillServer,
    supervisor_killed: KillSupervisor,
    server_and_supervisor_paused: PauseBoth,
    server_paused: PauseServer,
    supervisor_paused: PauseSupervisor,
    cut_off_from_etcd: CutFromEtcd,
    handover: Handover,
}

#[tokio::test]
#[ignore = "needs root and etcd"]
async fn an_idle_client_holds_up_no_open_and_keeps_its_lock() -> Result<()> {
    let mut group = Group::small();
    group.start().await;
    let mut idle = Holder::new().await?;
    signal(group.machines[0].server_pid(), SIGKILL);
    group.machines[1].until_serving().await;

    let busy = Client::connect(SERVICE, ClientOptions::minor(1)).await?;
    let root = busy.root().await?;
    busy.create_file(&root, "new", 0o644).await?;
    let (mut opener, mut locker) = (busy.open_owner("opener"), busy.lock_owner("locker"));
    let file = opener.open(&root, "held", Open::read_write()).await?;
    let mut lock = async || {
        let locked = locker.lock(&mut opener, &file, LockType::Write, 0, 1);
        locked.await.status()
    };
    assert_eq!(lock().await, Status::GRACE);
    idle.reconnect("late").await?;
    assert_eq!(lock().await, Status::DENIED);
    Ok(())
}

/// On a loaded machine etcd can take longer than the default to elect a leader.
const LONG_TIMEOUT: Duration = ETCD_TIMEOUT.saturating_mul(3);

/// Runs `disturb` under load, and expects no client and no hook to notice.
async fn goes_unnoticed(disturb: impl AsyncFnOnce(&mut Group) -> Result<()>) -> Result<()> {
    let test = async {
        let mut group = Group::new(3, Authentication::default());
        for machine in &mut group.machines {
            (machine.arguments).push(format!("--etcd-timeout={}", LONG_TIMEOUT.as_secs()));
        }
        group.start().await;
        let mut workload = Workload::start(&group).await?;
        let before = (group.events(), group.machines[0].server_pid());
        disturb(&mut group).await?;
        workload.make_progress().await?;
        assert_eq!((group.events(), group.machines[0].server_pid()), before);
        assert_eq!(workload.reconnections.get(), 0);
        Ok(())
    };
    LocalSet::new().run_until(test).await
}

/// Each new client needs a write to etcd, so the first waits until etcd has a leader.
async fn admit_new_clients(group: &Group, time: Duration) -> Result<()> {
    let start = Instant::now();
    while start.elapsed() < time {
        let client = Client::connect(SERVICE, ClientOptions::minor(1)).await?;
        client
            .create_file(&client.root().await?, "new", 0o644)
            .await?;
        fs::remove_file(group.path("export/new")).unwrap();
        sleep(ETCD_TIMEOUT / 20).await;
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs root and etcd"]
async fn the_loss_of_one_etcd_member_goes_unnoticed() -> Result<()> {
    goes_unnoticed(async |group| {
        for round in 0..sized(3, 6) {
            // The leader in each way, and then a follower.
            let lost = (group.etcd.leader() + round / 3 % 2) % 3;
            let member = &mut group.etcd.members[lost];
            match round % 3 {
                0 => signal(member.pid(), SIGSTOP),
                1 => member.process = None,
                _ => member.host.cut_from_etcd(),
            }
            // A server whose deadline had stopped moving would end within the timeout.
            let outlasts_deadline = round < sized(1, 6);
            let time = LONG_TIMEOUT * u32::from(outlasts_deadline) + Duration::from_secs(1);
            admit_new_clients(group, time).await?;
            let member = &mut group.etcd.members[lost];
            match round % 3 {
                0 => signal(member.pid(), SIGCONT),
                1 => member.start(),
                _ => member.host.reconnect(),
            }
            group.etcd.wait_until_whole();
        }
        Ok(())
    })
    .await
}

/// As etcd 3.4 may do when a deposed leader wakes.
#[tokio::test]
#[ignore = "needs root and etcd"]
async fn a_lease_that_etcd_revokes_early_goes_unnoticed() -> Result<()> {
    goes_unnoticed(async |group| {
        let leases = group.etcd.etcdctl("lease list");
        let revoke = |lease| group.etcd.try_etcdctl(&format!("lease revoke {lease}"));
        let revoked = leases.lines().skip(1).map(revoke);
        assert!(revoked.filter(|it| it.status.success()).count() >= 2);
        // For as long as a takeover would take.
        admit_new_clients(group, LONG_TIMEOUT * 3 / 2).await
    })
    .await
}
