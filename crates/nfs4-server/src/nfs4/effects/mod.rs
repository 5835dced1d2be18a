//! Carrying out the state manager's effects, and recalling state when a kernel lease breaks.
//!
//! One task, [`Effects::run`], takes both from their queues and needs no lock.

mod callbacks;
mod clients;
mod courtesy_locks;
mod directories;
pub(crate) mod grace;
mod lease_break;

use std::sync::Arc;

use derive_more::Constructor;
use nfs4_export::{BackgroundTasks, Importance};
use nfs4_state::{Effect, FileKey};
use tokio::sync::mpsc::UnboundedReceiver;

use crate::runtime::clock;
use crate::state::{Backend, LockMirror, ServerHost};
use crate::store::RecordWriter;

#[derive(Constructor)]
pub(crate) struct Effects {
    records: RecordWriter,
    mirror: Arc<LockMirror>,
    background: BackgroundTasks,
    backend: Arc<Backend>,
}

impl Effects {
    /// A panic here ends the server: a lost effect could leave a client trusting state that is
    /// gone.
    pub(crate) async fn run(self: Arc<Self>, mut lease_breaks: UnboundedReceiver<FileKey>) {
        let task = self.background.add("effects", Importance::Essential);
        loop {
            tokio::select! {
                effect = self.backend.state.next_effect() => task.step(|| self.apply(effect)),
                Some(file) = lease_breaks.recv() => {
                    task.step(|| self.recall_for_local_program(file));
                }
            }
            tokio::task::coop::consume_budget().await;
        }
    }

    /// Starts a task on the current runtime, which recalls directories after local changes.
    pub(crate) fn watch_directories(&self) -> std::io::Result<()> {
        directories::start_recalling(Arc::clone(&self.backend), &self.background)
    }

    fn apply(&self, effect: Effect<ServerHost>) {
        let backend = &self.backend;
        match effect {
            Effect::Store(change, receipt) => self.records.change(change, receipt),
            Effect::Recall(it) => drop(tokio::spawn(callbacks::recall(Arc::clone(backend), it))),
            Effect::RecallAny { client, keep, .. } => callbacks::recall_any(backend, client, keep),
            Effect::NotifyLock { owner, handle, .. } => {
                callbacks::notify_lock(backend, &owner, &handle)
            }
            Effect::Lapsed {
                client,
                locked_files,
                ..
            } => courtesy_locks::watch_locks(backend, &self.mirror, client, locked_files),
            Effect::TearDown(client) => clients::tear_down(backend, client),
            Effect::UpdateMirror(file) => self.mirror.update_on_worker(file),
            Effect::Notice(notice) => clients::report(backend, notice),
            Effect::GraceEnded => {
                grace::report_end(&backend.state);
                self.records.set_lease(backend.state.config().lease);
            }
        }
    }

    fn recall_for_local_program(&self, file: FileKey) {
        let state = &self.backend.state;
        // Taken before the recall, so that a client whose lease runs out afterwards gets a new
        // kernel lease.
        let lease = state.file(file).and_then(|it| it.take_courtesy_lease());
        state.recall(file, clock::now());
        if let Some(lease) = lease {
            self.mirror.unlock_before_dropping(file, lease);
        }
        let (backend, background) = (Arc::clone(&self.backend), self.background.clone());
        tokio::spawn(async move {
            let _task = background.fail_on_panic("revocation");
            lease_break::revoke_in_time(backend, file).await;
        });
    }

    /// Writes the last changes to the client records, and the record of a planned stop. Called once
    /// no request can run.
    pub(crate) fn finish(&self) {
        let backend = &self.backend;
        backend.state.prepare_to_stop();
        while let Some(effect) = backend.state.take_effect() {
            if let Effect::Store(change, receipt) = effect {
                self.records.change(change, receipt);
            }
        }
        let stop = backend.state.planned_stop();
        // In grace, clients that the record leaves out are still awaited by the next run.
        let is_of_use = !stop.is_empty() || backend.state.in_grace();
        self.records.stop(is_of_use.then(|| stop.to_bytes()));
    }
}
