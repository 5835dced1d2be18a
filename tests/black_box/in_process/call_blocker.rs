//! Blocking one of the server's file system calls.

use std::io;
use std::sync::{Arc, mpsc};

use nfs4_export::{Call, Hook};
use nfs4_tests::in_time;
use parking_lot::Mutex;
use tokio::sync::oneshot;

/// A hook that lets every call pass, except for the one chosen with
/// [`block_next`](Self::block_next).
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

    /// Blocks the next call that matches. The future ends once such a call has arrived, and yields
    /// a guard whose drop lets the call go on.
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
            // These fail only when the test has dropped its end.
            let _ = pending.blocked.send(());
            let _ = pending.released.recv();
        }
        Ok(())
    }
}
