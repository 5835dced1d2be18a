//! Noticing a background task that panics or is stuck.
//!
//! A task works in steps, and is idle between them. It is stuck if one step takes long.

use parking_lot::Mutex;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

/// A task that panics in this many steps in a row is not cured by starting again.
const MAX_PANICS: u32 = 5;
const IDLE: u64 = u64::MAX;

type Callback = Box<dyn Fn(&'static str) + Send + Sync>;

#[derive(Clone)]
pub struct BackgroundTasks(Arc<Shared>);

struct Shared {
    tasks: Mutex<Vec<Weak<Progress>>>,
    on_failure: Callback,
    #[cfg(feature = "instruments")]
    before_step: Callback,
}

/// Whether clients can be served while a task is stuck.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Importance {
    Essential,
    Auxiliary,
}

#[derive(Clone, Debug, derive_more::Display)]
#[display("the task `{name}` has been stuck for {} s", duration.as_secs())]
pub struct StuckTask {
    pub name: &'static str,
    pub importance: Importance,
    pub duration: Duration,
}

/// A failure is only logged.
impl Default for BackgroundTasks {
    fn default() -> Self {
        Self::new(|_| {})
    }
}

impl BackgroundTasks {
    /// `on_failure` is told of a task that has panicked and cannot go on. It should end the process.
    pub fn new(on_failure: impl Fn(&'static str) + Send + Sync + 'static) -> Self {
        Self(Arc::new(Shared {
            tasks: Mutex::default(),
            on_failure: Box::new(on_failure),
            #[cfg(feature = "instruments")]
            before_step: Box::new(|_| {}),
        }))
    }

    /// For tests: `before_step` begins each step of each task, and may block or panic.
    #[cfg(feature = "instruments")]
    pub fn with_hook(
        on_failure: impl Fn(&'static str) + Send + Sync + 'static,
        before_step: impl Fn(&'static str) + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(Shared {
            tasks: Mutex::default(),
            on_failure: Box::new(on_failure),
            before_step: Box::new(before_step),
        }))
    }

    /// Keep the result on the stack of the task's thread or future, so that a panic drops it.
    pub fn add(&self, name: &'static str, importance: Importance) -> BackgroundTask {
        let progress = Arc::new(Progress {
            name,
            importance,
            created: Instant::now(),
            busy_since: AtomicU64::new(IDLE),
        });
        let mut tasks = self.0.tasks.lock();
        tasks.retain(|task| task.strong_count() != 0);
        tasks.push(Arc::downgrade(&progress));
        BackgroundTask {
            guard: self.fail_on_panic(name),
            progress,
            panics_in_a_row: AtomicU32::new(0),
        }
    }

    /// For a short-lived task whose work must not be lost.
    pub fn fail_on_panic(&self, name: &'static str) -> FailOnPanic {
        let tasks = self.clone();
        FailOnPanic { tasks, name }
    }

    /// The tasks whose present step began at least `timeout` ago.
    pub fn stuck(&self, timeout: Duration) -> Vec<StuckTask> {
        let tasks = self.0.tasks.lock();
        let busy = tasks.iter().filter_map(|task| task.upgrade()?.busy());
        busy.filter(|task| task.duration >= timeout).collect()
    }
}

struct Progress {
    name: &'static str,
    importance: Importance,
    created: Instant,
    /// Milliseconds after `created`, or `IDLE`.
    busy_since: AtomicU64,
}

impl Progress {
    fn now(&self) -> u64 {
        self.created.elapsed().as_millis() as u64
    }

    fn busy(&self) -> Option<StuckTask> {
        let since = self.busy_since.load(Relaxed);
        (since != IDLE).then(|| StuckTask {
            name: self.name,
            importance: self.importance,
            duration: Duration::from_millis(self.now().saturating_sub(since)),
        })
    }
}

/// Reports a failure if a panic drops it.
pub struct FailOnPanic {
    tasks: BackgroundTasks,
    name: &'static str,
}

impl Drop for FailOnPanic {
    fn drop(&mut self) {
        if std::thread::panicking() {
            tracing::error!("the task `{}` panicked, and cannot go on", self.name);
            (self.tasks.0.on_failure)(self.name);
        }
    }
}

/// One long-lived task. A panic that ends it is a failure.
pub struct BackgroundTask {
    guard: FailOnPanic,
    progress: Arc<Progress>,
    panics_in_a_row: AtomicU32,
}

impl BackgroundTask {
    /// Runs work that must not be left half done.
    pub fn step<T>(&self, work: impl FnOnce() -> T) -> T {
        self.progress.busy_since.store(self.progress.now(), Relaxed);
        #[cfg(feature = "instruments")]
        (self.guard.tasks.0.before_step)(self.progress.name);
        let outcome = work();
        self.progress.busy_since.store(IDLE, Relaxed);
        outcome
    }

    /// Runs work after whose panic the task can go on with its next step.
    pub fn restartable_step(&self, work: impl FnOnce()) {
        let Err(panic) = catch_unwind(AssertUnwindSafe(|| self.step(work))) else {
            return self.panics_in_a_row.store(0, Relaxed);
        };
        self.progress.busy_since.store(IDLE, Relaxed);
        if self.panics_in_a_row.fetch_add(1, Relaxed) + 1 >= MAX_PANICS {
            resume_unwind(panic);
        }
        tracing::error!("the task `{}` panicked, and starts again", self.guard.name);
    }
}
