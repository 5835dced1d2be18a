//! Holding up one file system call.

use std::io;
use std::sync::{Arc, mpsc};

use nfs4_export::{Call, Hook};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::in_time;

/// A hook that lets every call pass, but for the one that it is told to [`catch`](Self::catch).
#[derive(Default)]
pub struct Hold(Mutex<Option<Trap>>);

struct Trap {
    catches: fn(Call<'_>) -> bool,
    caught: oneshot::Sender<()>,
    released: mpsc::Receiver<()>,
}

impl Hold {
    pub fn new() -> Arc<Self> {
        Arc::default()
    }

    /// Holds up the next call that matches. The future ends once there is one, and yields a guard
    /// whose drop lets the call go on.
    pub fn catch(
        &self,
        catches: fn(Call<'_>) -> bool,
    ) -> impl Future<Output = impl Send + use<>> + use<> {
        let (caught, arrival) = oneshot::channel();
        let (guard, released) = mpsc::channel();
        *self.0.lock() = Some(Trap {
            catches,
            caught,
            released,
        });
        async move {
            in_time("the call to hold up", arrival).await.unwrap();
            guard
        }
    }
}

impl Hook for Hold {
    fn before(&self, call: Call<'_>) -> io::Result<()> {
        let trap = self.0.lock().take_if(|trap| (trap.catches)(call));
        if let Some(trap) = trap {
            // Either fails only when the test has let go.
            let _ = trap.caught.send(());
            let _ = trap.released.recv();
        }
        Ok(())
    }
}
