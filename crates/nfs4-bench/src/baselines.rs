//! Simpler designs that replace one part of nfs4d, to measure what that part gains.

use std::sync::Arc;

use clap::ValueEnum;
use dashmap::DashMap;
use nfs4_export::InodeKey;
use nfs4_server::{Entering, Instruments, IoGate, IoOperation, Job, JobQueue, StateGate};
use parking_lot::Mutex;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Baseline {
    /// COMMIT holds a per-file lock, which WRITE needs, across its flush
    FlushLock,
    /// READ holds a per-file reader-writer lock while it waits for the disk
    ReadLock,
    /// A WRITE that meets congestion is answered DELAY
    Reject,
    /// All workers share one queue behind one mutex
    OneQueue,
}

impl Baseline {
    pub(crate) fn install(self, instruments: &mut Instruments) {
        let file_locks = |exclusive, shared| -> Arc<dyn IoGate> {
            Arc::new(FileLocks {
                exclusive,
                shared,
                locks: DashMap::new(),
            })
        };
        let (gate, queue) = (&mut instruments.io_gate, &mut instruments.job_queue);
        match self {
            Self::FlushLock => *gate = Some(file_locks(IoOperation::Commit, IoOperation::Write)),
            Self::ReadLock => *gate = Some(file_locks(IoOperation::Write, IoOperation::Read)),
            Self::Reject => *gate = Some(Arc::new(Reject)),
            Self::OneQueue => *queue = Some(|| Box::new(OneQueue::default())),
        }
    }
}

/// A fair reader-writer lock for each file, held for the whole of two kinds of operation.
struct FileLocks {
    exclusive: IoOperation,
    shared: IoOperation,
    locks: DashMap<InodeKey, Arc<tokio::sync::RwLock<()>>>,
}

impl IoGate for FileLocks {
    fn enter(&self, operation: IoOperation, file: InodeKey) -> Entering<'_> {
        let lock = Arc::clone(&self.locks.entry(file).or_default());
        Box::pin(async move {
            if operation == self.exclusive {
                Box::new(lock.write_owned().await) as Box<dyn Send>
            } else if operation == self.shared {
                Box::new(lock.read_owned().await) as Box<dyn Send>
            } else {
                Box::new(())
            }
        })
    }
}

struct Reject;

impl IoGate for Reject {
    fn enter(&self, _: IoOperation, _: InodeKey) -> Entering<'_> {
        Box::pin(async { Box::new(()) as Box<dyn Send> })
    }

    fn rejects_when_congested(&self) -> bool {
        true
    }
}

#[derive(Default)]
struct OneQueue(Mutex<std::collections::VecDeque<Job>>);

impl JobQueue for OneQueue {
    fn push(&self, job: Job) {
        self.0.lock().push_back(job);
    }

    fn pop(&self) -> Option<Job> {
        self.0.lock().pop_front()
    }

    fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }
}

/// One mutex held across each state operation, file system work included, as in Linux before 3.17.
#[derive(Debug, Default)]
pub struct GlobalMutex(Arc<tokio::sync::Mutex<()>>);

impl StateGate for GlobalMutex {
    fn enter(&self) -> Entering<'_> {
        Box::pin(async { Box::new(Arc::clone(&self.0).lock_owned().await) as Box<dyn Send> })
    }
}
