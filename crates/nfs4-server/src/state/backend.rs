//! The state manager, the exports and the workers, which nearly all work needs together.

use nfs4_export::Exports;

use super::State;
use crate::runtime::workers::{TaskOwner, WorkerQuotas, Workers};
use crate::store::StateDirectory;

#[derive(derive_more::Constructor)]
pub(crate) struct Backend {
    /// For the server's own tasks.
    quotas: WorkerQuotas,
    pub(crate) state: State,
    pub(crate) exports: Exports,
    /// Locked against a second server for as long as any task can use the exports.
    pub(crate) directory: StateDirectory,
}

impl Backend {
    pub(crate) fn workers(&self) -> &Workers {
        self.quotas.workers()
    }
}

impl TaskOwner for Backend {
    fn quotas(&self) -> &WorkerQuotas {
        &self.quotas
    }
}
