//! Holding up one file system call.

use std::io;
use std::sync::{Arc, mpsc};

use nfs4_export::{Call, Hook};
use nfs4_tests::in_time;
use parking_lot::Mutex;
use tokio::sync::oneshot;

/// A hook that lets every call pass, but for the one that it is told to [`block_next`](Self::block_next).
#[derive(Default)]
pub struct CallBlocker(Mutex<Option<PendingBlock>>);

struct PendingBlock {
    is_wanted: fn(Call<'_>) -> bool,
    blocked: oneshot::Sender<()>,
    released: mpsc::Receiver<()>,
}

impl CallBlocker {
    pub fn new() -> Arc<Self> {
        Arc::default()
    }

    /// Holds up the next call that matches. The future ends once there is one, and yields a guard
    /// whose drop lets the call go on.
    pub fn block_next(
        &self,
        is_wanted: fn(Call<'_>) -> bool,
    ) -> impl Future<Output = impl Send + use<>> + use<> {
        let (blocked, arrival) = oneshot::channel();
        let (guard, released) = mpsc::channel();
        *self.0.lock() = Some(PendingBlock {
            is_wanted,
            blocked,
            released,
        });
        async move {
            in_time("the call to hold up", arrival).await.unwrap();
            guard
        }
    }
}

impl Hook for CallBlocker {
    fn before(&self, call: Call<'_>) -> io::Result<()> {
        let pending = self.0.lock().take_if(|pending| (pending.is_wanted)(call));
        if let Some(pending) = pending {
            // Either fails only when the test has let go.
            let _ = pending.blocked.send(());
            let _ = pending.released.recv();
        }
        Ok(())
    }
}
