//! Carrying out the state manager's effects, and telling it of local programs.

mod callbacks;
mod clients;
mod courtesy_locks;
mod lease_break;

use std::sync::Arc;

use nfs4_export::{BackgroundTasks, Importance};
use nfs4_state::{Effect, FileKey};
use tokio::sync::mpsc::UnboundedReceiver;

use super::service::Service;
use crate::runtime::clock;
use crate::runtime::log_limit::limited;
use crate::state::host::ServerHost;
use crate::state::lock_mirror;

/// A panic here is a failure: an effect that is lost could leave a client with a false promise.
pub(crate) async fn run(
    service: Arc<Service>,
    mut disturbed: UnboundedReceiver<FileKey>,
    background: BackgroundTasks,
) {
    let task = background.add("effects", Importance::Essential);
    loop {
        tokio::select! {
            effect = service.state.next_effect() => task.step(|| apply(&service, effect)),
            Some(file) = disturbed.recv() => {
                task.step(|| recall_for_local_program(&service, file, &background));
            }
        }
        tokio::task::coop::consume_budget().await;
    }
}

fn apply(service: &Arc<Service>, effect: Effect<ServerHost>) {
    match effect {
        Effect::Store(change, receipt) => service.records.change(change, receipt),
        Effect::Recall(recall) => {
            drop(tokio::spawn(callbacks::recall(Arc::clone(service), recall)))
        }
        Effect::RecallAny { client, keep, .. } => callbacks::recall_any(service, client, keep),
        Effect::NotifyLock { owner, handle, .. } => {
            callbacks::notify_lock(service, &owner, &handle)
        }
        Effect::Lapsed {
            client,
            locked_files,
            ..
        } => courtesy_locks::watch_locks(service, client, locked_files),
        Effect::Expired(client) => limited!(info, "client {:016x} has expired", client.0),
        Effect::TearDown(client) => clients::tear_down(service, client),
        Effect::UpdateMirror(file) => lock_mirror::update_on_worker(service, file),
        Effect::Short(shortage, held) => clients::report(service, shortage, held),
        // The next tick reports the shortage.
        Effect::CrowdedOut(_) => {}
        Effect::GraceEnded => {
            tracing::info!("the grace period is over");
            service.records.set_lease(service.state.config().lease);
        }
        _ => tracing::error!("the state manager asks for something that this server does not know"),
    }
}

fn recall_for_local_program(service: &Arc<Service>, file: FileKey, background: &BackgroundTasks) {
    // Taken first: a client that lapses after the recall must not count on it.
    let guard = service
        .state
        .file(file)
        .and_then(|file| file.courtesy_guard.lock().take());
    service.state.recall(file, clock::now());
    if let Some(guard) = guard {
        lock_mirror::unlock_before_dropping(service, file, guard);
    }
    let (service, background) = (Arc::clone(service), background.clone());
    tokio::spawn(async move {
        let _task = background.fail_on_panic("revocation");
        lease_break::revoke_in_time(service, file).await;
    });
}

/// Stores what is left to store, once no request can run.
pub(crate) fn finish(service: &Service) {
    service.state.prepare_to_stop();
    while let Some(effect) = service.state.take_effect() {
        if let Effect::Store(change, receipt) = effect {
            service.records.change(change, receipt);
        }
    }
    service.records.stop();
}
