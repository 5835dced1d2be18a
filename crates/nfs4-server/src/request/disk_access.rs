//! Calls to the exports. Each is tried on the network thread, and made again on a worker of its
//! file system if it would wait. The request then stays on that worker.

use std::time::{Duration, Instant};

use nfs4_export::{Error, Exports, Handle, MayWait, Node, RecentStatus, Result, Wait};
use nfs4_wire::OpCode;

use super::CurrentFh;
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
    recent_status: RecentStatus,
}

impl<'a> DiskAccess<'a> {
    #[inline]
    pub(crate) fn new(
        task: TaskControl<'a>,
        exports: &'a Exports,
        connection: &'a Connection,
    ) -> Self {
        Self {
            task,
            exports,
            connection,
            recent_status: RecentStatus::default(),
        }
    }

    /// Only the operations that report on a file, or close it, may use what earlier ones have read.
    pub(crate) fn begin_operation(&mut self, opcode: OpCode) {
        let may_share = matches!(
            opcode,
            OpCode::GETFH | OpCode::ACCESS | OpCode::GETATTR | OpCode::CLOSE | OpCode::DELEGRETURN
        );
        if !may_share {
            self.recent_status.forget();
        }
    }

    pub(crate) fn recent_status(&self) -> &RecentStatus {
        &self.recent_status
    }

    /// Continues on a worker that may wait for this file's disk.
    pub(crate) async fn move_to(&self, file: &Handle) -> MayWait {
        self.task.move_to(file.file_system_index()).await
    }

    /// Finds the file, unless an earlier operation has.
    pub(crate) async fn node(&self, file: &CurrentFh) -> Result<Node> {
        if let Some(node) = file.node() {
            return Ok(node.clone());
        }
        let resolve = |wait| self.exports.resolve(&file.handle, wait);
        match self.call(file, resolve).await {
            Err(Error::Searching) => Box::pin(self.until_found(file, resolve)).await,
            outcome => outcome,
        }
    }

    /// Whether the file's disk is unavailable, and expected back.
    pub(crate) async fn is_unavailable(&self, file: &CurrentFh) -> bool {
        let resolve = |wait| self.exports.resolve(&file.handle, wait);
        file.node().is_none() && matches!(self.call(file, resolve).await, Err(Error::Unavailable))
    }

    /// Repeats a call while the export searches for the file, and lets other requests run in
    /// between.
    pub(crate) async fn until_found<T>(
        &self,
        file: &CurrentFh,
        mut call: impl FnMut(Wait) -> Result<T>,
    ) -> Result<T> {
        let started = Instant::now();
        loop {
            match self.call(file, &mut call).await {
                Err(Error::Searching)
                    if started.elapsed() < SEARCH_TIMEOUT && !self.connection.is_draining() =>
                {
                    // The pause grows, since many requests can be waiting for one long search.
                    let pause = SEARCH_PAUSE.max(started.elapsed() / 128);
                    self.task.sleep(pause).await
                }
                outcome => return outcome,
            }
        }
    }

    /// Tries a call without waiting, and if it has to wait makes it again on a worker.
    pub(crate) async fn call<T>(
        &self,
        file: &CurrentFh,
        mut call: impl FnMut(Wait) -> Result<T>,
    ) -> Result<T> {
        if let Some(may_wait) = self.task.may_wait_for(file.handle.file_system_index()) {
            return call(may_wait.into());
        }
        match call(Wait::Never) {
            Err(Error::WouldBlock) => {}
            outcome => return outcome,
        }
        call(self.move_to(&file.handle).await.into())
    }

    /// Like [`Self::call`], for a call that fills a large reply. It checks for unsent replies after
    /// moving to a worker, since they may pile up while the request is queued.
    pub(crate) async fn call_to_read<T>(
        &self,
        file: &CurrentFh,
        mut call: impl FnMut(Wait) -> Result<T>,
    ) -> Result<T> {
        let file_system = file.handle.file_system_index();
        if self.task.may_wait_for(file_system).is_none() {
            match call(Wait::Never) {
                Err(Error::WouldBlock) => _ = self.task.move_to(file_system).await,
                outcome => return outcome,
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

    /// Closes the descriptors that the file's state no longer needs. Drop any `Node` of the file
    /// first.
    pub(crate) async fn release_descriptors(&self, state: &State, file: &Handle) {
        let (exports, key) = (self.exports, file.key());
        let needed = || descriptors::needed_access(state, convert::file_key(key));
        let release =
            |wait| exports.release_descriptors_with(key, needed, &self.recent_status, wait);
        // After a failure, the sweep closes them.
        if release(Wait::Never) == Err(Error::WouldBlock) {
            let may_wait = self.move_to(file).await;
            let _ = release(may_wait.into());
        }
    }
}
