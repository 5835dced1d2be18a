//! An event that happens once, and that any number of tasks can wait for.

use super::{Arc, AsyncGuard, AsyncMutex, AtomicU32, Ordering};

const PENDING: u32 = 0;
const FAILED: u32 = 1;
const SUCCEEDED: u32 = 2;

/// The trigger holds the mutex until it fires. Waiters then take and release it one by one.
#[derive(derive_more::AsRef)]
struct Shared {
    #[as_ref]
    mutex: AsyncMutex,
    outcome: AtomicU32,
}

/// Fires its signal when it is dropped: as a failure, unless by [`Trigger::succeed`].
pub(crate) struct Trigger(AsyncGuard<Shared>);

impl Trigger {
    pub(crate) fn new() -> Self {
        Self(AsyncGuard::new(Shared {
            mutex: AsyncMutex::new(),
            outcome: AtomicU32::new(PENDING),
        }))
    }

    pub(crate) fn signal(&self) -> Signal {
        Signal(Arc::clone(&self.0))
    }

    pub(crate) fn succeed(self) {
        self.0.outcome.store(SUCCEEDED, Ordering::Release);
    }
}

impl Drop for Trigger {
    fn drop(&mut self) {
        self.0.outcome.fetch_max(FAILED, Ordering::AcqRel);
    }
}

#[derive(Clone)]
pub(crate) struct Signal(Arc<Shared>);

impl Signal {
    pub(crate) fn has_succeeded(&self) -> bool {
        self.0.outcome.load(Ordering::Acquire) == SUCCEEDED
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.0.outcome.load(Ordering::Acquire) == FAILED
    }

    /// Waits for the trigger, and says whether it succeeded.
    pub(crate) async fn wait(&self) -> bool {
        drop(AsyncGuard::acquire(self.0.clone()).await);
        self.has_succeeded()
    }
}
