//! A server with a clock and a disk, and the exploration of its schedules.
//!
//! Its own bookkeeping uses `std`, so that it adds no steps to a schedule.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, mpsc};
use std::task::{Poll, Waker};
use std::time::Duration;

pub use nfs4_state::{admin::*, seqid::*, *};
use shuttle::future::block_on;
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{Runner, thread};

pub const LEASE: u64 = 90;
const SEED: u64 = 8881;

pub struct Test;

impl Host for Test {
    /// Whether it is locked in the mirror.
    type File = AtomicBool;
    type Reply = StateId;
    type Channel = ();
    type Handle = ();
    type Delegation = ();

    fn health((): &()) -> ChannelHealth {
        ChannelHealth::Up
    }

    fn mirror_may_wait(_: &AtomicBool) -> bool {
        true
    }

    fn mirror_lock(
        file: &AtomicBool,
        _: Range,
        _: LockKind,
    ) -> std::result::Result<(), Option<(Range, LockKind)>> {
        file.store(true, Relaxed);
        Ok(())
    }

    fn mirror_unlock(file: &AtomicBool, _: Range) {
        thread::sleep(Duration::ZERO);
        file.store(false, Relaxed);
    }
}

pub fn principal() -> Principal {
    Principal::new(b"root")
}

pub fn explore(test: fn(&Server)) {
    explore_after_restart(None, test);
}

pub fn explore_after_restart(on_record: Option<ClientRecord>, test: fn(&Server)) {
    explore_from(on_record.into_iter().collect(), false, test);
}

pub fn explore_from(records: Vec<ClientRecord>, early_grace: bool, test: fn(&Server)) {
    let mut config = Config::new(1, [7; 16]);
    config.early_grace = early_grace;
    explore_with(config, records, PlannedStop::default(), test);
}

/// With a mirror that may wait, and clients that are taken apart in the background.
pub fn explore_deferring(test: fn(&Server)) {
    let mut config = Config::new(1, [7; 16]);
    (config.mirror_locks, config.defer_long_work) = (true, true);
    explore_with(config, Vec::new(), PlannedStop::default(), test);
}

/// On the server that starts after the planned stop of one on which `prepare` has run.
pub fn explore_after_stop(prepare: impl Fn(&Server) + Send + Sync + 'static, test: fn(&Server)) {
    let config = |epoch| {
        let mut config = Config::new(epoch, [7; 16]);
        config.early_grace = true;
        config
    };
    let (sender, stored) = mpsc::channel();
    Runner::new(RandomScheduler::new_from_seed(SEED, 1), scheduling()).run(move || {
        let server = Server::new(config(1), Vec::new(), PlannedStop::default());
        prepare(&server);
        (sender.send((server.records(), server.state.planned_stop()))).unwrap();
    });
    let (records, stop) = stored.recv().unwrap();
    explore_with(config(2), records, stop, test);
}

fn scheduling() -> shuttle::Config {
    let mut config = shuttle::Config::new();
    config.stack_size = 1 << 19;
    config.silence_warnings = true;
    config
}

/// Runs `test` under many schedules, each time on a new server that starts with these records.
/// A schedule also fails if it deadlocks, breaks the lock order or leaves state behind.
pub fn explore_with(
    config: Config,
    records: Vec<ClientRecord>,
    stop: PlannedStop,
    test: fn(&Server),
) {
    let is_full = std::env::var_os("NFS4D_TEST_FULL").is_some_and(|value| value == "1");
    let schedules = if is_full { 1000 } else { 250 };
    let run = move || {
        let server = Server::new(config.clone(), records.clone(), stop.clone());
        test(&server);
        server.assert_nothing_outlasts_its_client();
    };
    let config = scheduling();
    Runner::new(
        RandomScheduler::new_from_seed(SEED, schedules),
        config.clone(),
    )
    .run(run.clone());
    // These stop a thread for long, which a random walk hardly ever does.
    for depth in [2, 3] {
        let scheduler = PctScheduler::new_from_seed(SEED, depth, 2 * schedules);
        Runner::new(scheduler, config.clone()).run(run.clone());
    }
}

pub struct Server {
    pub state: StateManager<Test>,
    seconds: AtomicU64,
    disk: Mutex<Vec<ClientRecord>>,
    recalls: Mutex<Vec<StateId>>,
    is_racing: AtomicBool,
    /// Wakes the thread that carries out effects, when the race is over.
    effects_thread: Mutex<Option<Waker>>,
}

impl Server {
    fn new(config: Config, records: Vec<ClientRecord>, stop: PlannedStop) -> Self {
        let previous = PreviousRun::new(records.clone(), Duration::from_secs(LEASE));
        let previous = previous.with_planned_stop(stop);
        Self {
            state: StateManager::recover(config, previous, Time::default()),
            seconds: AtomicU64::new(0),
            disk: Mutex::new(records),
            recalls: Mutex::default(),
            is_racing: AtomicBool::new(false),
            effects_thread: Mutex::default(),
        }
    }

    pub fn records(&self) -> Vec<ClientRecord> {
        self.disk.lock().unwrap().clone()
    }

    /// The server that starts after a crash at which storage had these records.
    pub fn restart_from(&self, records: Vec<ClientRecord>) -> Self {
        let mut config = self.state.config().clone();
        config.epoch += 1;
        Self::new(config, records, PlannedStop::default())
    }

    pub fn now(&self) -> Time {
        Duration::from_secs(self.seconds.load(Relaxed)).into()
    }

    /// Moves the clock, without a tick.
    pub fn pass(&self, seconds: u64) {
        self.seconds.fetch_add(seconds, Relaxed);
    }

    pub fn tick(&self) {
        self.state.tick(self.now());
        self.catch_up();
    }

    /// Whether the client could reclaim if the server crashed now.
    pub fn is_on_disk(&self, name: &str) -> bool {
        let disk = self.disk.lock().unwrap();
        disk.iter().any(|record| record.name == name.as_bytes())
    }

    pub fn holdings_on_disk(&self, name: &str) -> Holdings {
        let disk = self.disk.lock().unwrap();
        let record = disk.iter().find(|record| record.name == name.as_bytes());
        record.unwrap().holdings.unwrap()
    }

    pub fn recalls(&self) -> Vec<StateId> {
        self.recalls.lock().unwrap().clone()
    }

    pub fn wait<F: Future>(&self, future: F) -> F::Output {
        let mut future = pin!(future);
        block_on(poll_fn(|context| {
            let poll = future.as_mut().poll(context);
            self.catch_up();
            poll
        }))
    }

    /// Runs the two in threads of their own, while a third carries out the effects.
    pub fn race<A: Send, B: Send>(
        &self,
        one: impl FnOnce() -> A + Send,
        other: impl FnOnce() -> B + Send,
    ) -> (A, B) {
        self.is_racing.store(true, Relaxed);
        let outcome = thread::scope(|scope| {
            let effects = scope.spawn(|| self.carry_out_effects_of_race());
            let (one, other) = (scope.spawn(one), scope.spawn(other));
            let outcome = (one.join().unwrap(), other.join().unwrap());
            self.is_racing.store(false, Relaxed);
            let waker = self.effects_thread.lock().unwrap().take();
            waker.into_iter().for_each(Waker::wake);
            effects.join().unwrap();
            outcome
        });
        self.catch_up();
        outcome
    }

    fn carry_out_effects_of_race(&self) {
        block_on(poll_fn(|context| {
            while let Poll::Ready(effect) = pin!(self.state.next_effect()).poll(context) {
                self.carry_out(effect);
            }
            *self.effects_thread.lock().unwrap() = Some(context.waker().clone());
            if self.is_racing.load(Relaxed) {
                Poll::Pending
            } else {
                Poll::Ready(())
            }
        }));
    }

    /// Outside a race, effects are carried out at once.
    fn catch_up(&self) {
        while !self.is_racing.load(Relaxed)
            && let Some(effect) = self.state.take_effect()
        {
            self.carry_out(effect);
        }
    }

    fn carry_out(&self, effect: Effect<Test>) {
        match effect {
            Effect::Store(change, receipt) => {
                let (RecordChange::Insert(record) | RecordChange::Remove(record)) = &change;
                let mut disk = self.disk.lock().unwrap();
                disk.retain(|stored| stored.name != record.name);
                if let RecordChange::Insert(record) = change {
                    disk.push(record);
                }
                drop(disk);
                receipt.confirm();
            }
            Effect::Recall(recall) => self.recalls.lock().unwrap().push(recall.stateid),
            Effect::TearDown(client) => self.state.clients().tear_down(client),
            Effect::UpdateMirror(file) => drop(block_on(self.state.update_mirror(file))),
            _ => {}
        }
    }

    fn assert_nothing_outlasts_its_client(&self) {
        self.pass(2 * 24 * 60 * 60);
        // One tick takes the clients off the record, and the next ends them.
        self.tick();
        self.tick();
        assert_eq!(self.state.clients().counts(), Counts::default());
        assert_eq!(*self.disk.lock().unwrap(), []);
    }
}
