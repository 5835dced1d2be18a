//! The baseline for state locking.

use std::pin::Pin;
use std::sync::Arc;

use nfs4_server::StateGate;
use tokio::sync::Mutex;

/// One mutex held across each state operation, file system work included, as in Linux before 3.17.
#[derive(Debug, Default)]
pub struct GlobalMutex(Arc<Mutex<()>>);

impl StateGate for GlobalMutex {
    fn enter(&self) -> Pin<Box<dyn Future<Output = Box<dyn Send>> + Send + '_>> {
        Box::pin(async { Box::new(Arc::clone(&self.0).lock_owned().await) as Box<dyn Send> })
    }
}
