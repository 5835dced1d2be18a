//! Calls to the exports. Each is tried on the network thread, and made again on a worker of its
//! file system if it would wait. The request then stays on that worker.

use std::time::{Duration, Instant};

use nfs4_export::{Error, Exports, Handle, MayWait, Node, Wait};

use super::{CurrentFh, Outcome};
use crate::rpc::Connection;
use crate::runtime::workers::TaskControl;
use crate::state::{State, convert, descriptors};

/// After this a request is answered DELAY, and its retry continues the search for the file.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(20);

const SEARCH_PAUSE: Duration = Duration::from_millis(2);

pub(crate) struct DiskAccess<'a> {
    task: TaskControl<'a>,
    exports: &'a Exports,
    connection: &'a Connection,
}

impl<'a> DiskAccess<'a> {
    pub(crate) fn new(
        task: TaskControl<'a>,
        exports: &'a Exports,
        connection: &'a Connection,
    ) -> Self {
        Self {
            task,
            exports,
            connection,
        }
    }

    /// Continues on a worker that may wait for this file's disk.
    pub(crate) async fn move_to(&self, file: &Handle) -> MayWait {
        self.task.move_to(file.file_system_index()).await
    }

    pub(crate) async fn node(&self, file: &CurrentFh) -> Outcome<Node> {
        match file.node() {
            Some(node) => Ok(node.clone()),
            None => {
                let resolve = |wait| self.exports.resolve(&file.handle, wait);
                match self.try_call(file, resolve).await {
                    Err(Error::Searching) => Box::pin(self.until_found(file, resolve)).await,
                    outcome => Ok(outcome?),
                }
            }
        }
    }

    /// Whether the file's disk is unavailable, and expected back.
    pub(crate) async fn is_unavailable(&self, file: &CurrentFh) -> bool {
        let resolve = |wait| self.exports.resolve(&file.handle, wait);
        file.node().is_none()
            && matches!(self.try_call(file, resolve).await, Err(Error::Unavailable))
    }

    /// Repeats a call while the export searches for the file, and lets other requests run in
    /// between.
    pub(crate) async fn until_found<T>(
        &self,
        file: &CurrentFh,
        mut call: impl FnMut(Wait) -> nfs4_export::Result<T>,
    ) -> Outcome<T> {
        let started = Instant::now();
        loop {
            match self.try_call(file, &mut call).await {
                Err(Error::Searching) if started.elapsed() < SEARCH_TIMEOUT => {
                    // The pause grows, since many requests can be waiting for one long search.
                    let pause = SEARCH_PAUSE.max(started.elapsed() / 128);
                    self.task.sleep(pause).await
                }
                outcome => return Ok(outcome?),
            }
        }
    }

    /// Tries a call without waiting, and if it has to wait makes it again on a worker.
    pub(crate) async fn call<T>(
        &self,
        file: &CurrentFh,
        mut call: impl FnMut(Wait) -> nfs4_export::Result<T>,
    ) -> Outcome<T> {
        Ok(self.try_call(file, &mut call).await?)
    }

    /// Like [`Self::call`], for a call that fills a large reply. It checks for unsent replies after
    /// moving to a worker, since they may pile up while the request is queued.
    pub(crate) async fn call_to_read<T>(
        &self,
        file: &CurrentFh,
        mut call: impl FnMut(Wait) -> nfs4_export::Result<T>,
    ) -> Outcome<T> {
        let file_system = file.handle.file_system_index();
        if self.task.may_wait_for(file_system).is_none() {
            match call(Wait::Never) {
                Err(Error::WouldBlock) => _ = self.task.move_to(file_system).await,
                outcome => return Ok(outcome?),
            }
        }
        self.wait_for_unsent_replies().await;
        self.call(file, call).await
    }

    pub(crate) async fn wait_for_unsent_replies(&self) {
        if self.connection.has_too_many_replies() {
            Box::pin(self.connection.wait_for_replies_to_leave()).await;
        }
    }

    async fn try_call<T>(
        &self,
        file: &CurrentFh,
        mut call: impl FnMut(Wait) -> nfs4_export::Result<T>,
    ) -> nfs4_export::Result<T> {
        let file_system = file.handle.file_system_index();
        if let Some(may_wait) = self.task.may_wait_for(file_system) {
            return call(may_wait.into());
        }
        match call(Wait::Never) {
            Err(Error::WouldBlock) => {}
            outcome => return outcome,
        }
        call(self.task.move_to(file_system).await.into())
    }

    /// Closes the descriptors that the file's state no longer needs. Drop any `Node` of the file
    /// first.
    pub(crate) async fn release_descriptors(&self, state: &State, file: &Handle) {
        let key = convert::file_key(file.key());
        let release = |wait| {
            let read_state = || descriptors::needed_access(state, key);
            self.exports
                .release_descriptors(convert::export_key(key), read_state, wait)
        };
        // After a failure, the sweep closes them.
        if release(Wait::Never) == Err(Error::WouldBlock) {
            let may_wait = self.task.move_to(file.file_system_index()).await;
            let _ = release(may_wait.into());
        }
    }
}
