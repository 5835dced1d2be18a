//! The state manager, the exports and the workers, which nearly all work needs together.

use std::sync::Arc;

use nfs4_export::Exports;

use super::State;
use crate::runtime::workers::{TaskOwner, WorkerQuotas, Workers};
use crate::store::StateDirectory;

pub(crate) struct Backend {
    /// For the server's own tasks.
    quotas: WorkerQuotas,
    pub(crate) state: State,
    pub(crate) exports: Exports,
    /// Locked against a second server for as long as any task can use the exports.
    _directory: StateDirectory,
}

impl Backend {
    pub(crate) fn new(
        workers: Arc<Workers>,
        state: State,
        exports: Exports,
        directory: StateDirectory,
    ) -> Self {
        Self {
            quotas: WorkerQuotas::new(workers, None),
            state,
            exports,
            _directory: directory,
        }
    }

    pub(crate) fn workers(&self) -> &Workers {
        self.quotas.workers()
    }
}

impl TaskOwner for Backend {
    fn quotas(&self) -> &WorkerQuotas {
        &self.quotas
    }
}
