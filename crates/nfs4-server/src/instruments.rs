//! Hooks for tests and benchmarks. The `nfs4d` program is built without them.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use nfs4_export::InodeKey;
use nfs4_wire::Op;

use crate::runtime::workers::JobQueue;

#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Instruments {
    pub state_gate: Option<Arc<dyn StateGate>>,
    pub io_gate: Option<Arc<dyn IoGate>>,
    /// Makes each worker pool's queue.
    pub job_queue: Option<fn() -> Box<dyn JobQueue>>,
    /// Sees the system calls that may wait for a disk.
    pub file_system: Option<Arc<dyn nfs4_export::Hook>>,
    /// Overrides the check of free memory.
    pub memory_is_short: Option<Arc<AtomicBool>>,
}

impl Instruments {
    /// `file` gives the current file.
    pub(crate) fn gate_before(
        &self,
        op: &Op,
        file: impl FnOnce() -> Option<InodeKey>,
    ) -> Option<Entering<'_>> {
        let operation = match op {
            Op::Read(_) | Op::ReadPlus(_) => IoOperation::Read,
            Op::Write(_) => IoOperation::Write,
            Op::Commit(_) => IoOperation::Commit,
            _ if changes_state(op) => return Some(self.state_gate.as_ref()?.enter()),
            _ => return None,
        };
        Some(self.io_gate.as_ref()?.enter(operation, file()?))
    }

    pub(crate) fn rejects_when_congested(&self) -> bool {
        (self.io_gate.as_ref()).is_some_and(|gate| gate.rejects_when_congested())
    }

    pub(crate) fn is_memory_short(&self) -> Option<bool> {
        Some(self.memory_is_short.as_ref()?.load(Relaxed))
    }
}

/// A future that waits at a gate, and yields a guard.
pub type Entering<'a> = Pin<Box<dyn Future<Output = Box<dyn Send>> + Send + 'a>>;

/// Entered before each operation that changes state.
pub trait StateGate: Send + Sync {
    /// The guard is held until the operation ends, its file system work and sync included.
    fn enter(&self) -> Entering<'_>;
}

/// Entered before each READ, WRITE and COMMIT.
pub trait IoGate: Send + Sync {
    /// The guard is held until the operation ends, its sync included.
    fn enter(&self, operation: IoOperation, file: InodeKey) -> Entering<'_>;

    /// Whether a write that would wait for unwritten data to drain is answered DELAY instead.
    fn rejects_when_congested(&self) -> bool {
        false
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IoOperation {
    Read,
    Write,
    Commit,
}

fn changes_state(op: &Op) -> bool {
    matches!(
        op,
        Op::Open(_)
            | Op::OpenConfirm(_)
            | Op::OpenDowngrade(_)
            | Op::Close(_)
            | Op::Lock(_)
            | Op::LockT(_)
            | Op::LockU(_)
            | Op::ReleaseLockOwner(_)
            | Op::DelegReturn(_)
            | Op::FreeStateId(_)
            | Op::Renew(_)
            | Op::SetClientId(_)
            | Op::SetClientIdConfirm(_)
            | Op::ExchangeId(_)
            | Op::CreateSession(_)
            | Op::DestroyClientId(_)
            | Op::ReclaimComplete(_)
    )
}
