//! The current and saved file handles, and the way onto a thread that may wait for their disk.

use std::time::{Duration, Instant};

use nfs4_export::policy::Refusal;
use nfs4_export::{
    AbsentFs, Error, ExportCaller, FsPresence, Handle, MayWait, Node, NotAdmitted, Wait,
};
use nfs4_state::{FileKey, StateId};
use nfs4_wire::{OpCode, Status};

use super::Outcome;
use crate::nfs4::compound::Compound;
use crate::runtime::log_limit::limited;
use crate::state::convert;

/// After this a request is answered DELAY, and its retry takes the search further.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(20);
const SEARCH_PAUSE: Duration = Duration::from_millis(2);

/// A handle that the client has been admitted to.
#[derive(Clone)]
pub(crate) struct CurrentFh {
    pub(crate) handle: Handle,
    pub(crate) caller: ExportCaller,
    /// Its export wants another flavour. It serves only to find out which, or to get to another export.
    pub(crate) needs_other_flavor: bool,
    node: Option<Node>,
    /// The current stateid, which goes with the handle (RFC 8881 section 16.2.3.1.2).
    stateid: Option<StateId>,
}

impl CurrentFh {
    /// What there is to tell, if the file lies under a referral.
    pub(crate) fn absent(&self) -> Option<&AbsentFs> {
        self.caller.presence.absent().map(AsRef::as_ref)
    }

    pub(crate) fn key(&self) -> FileKey {
        convert::file_key(
            self.node
                .as_ref()
                .map_or_else(|| self.handle.key(), Node::key),
        )
    }

    pub(crate) fn has_stray_descriptor(&self) -> bool {
        self.node.as_ref().is_some_and(Node::has_stray_descriptor)
    }

    /// Lets the file be closed. The next operation that needs it finds it again.
    pub(crate) fn forget_node(&mut self) {
        self.node = None;
    }

    /// Puts the current stateid in place of the special one that stands for it, with a seqid of
    /// zero: another request may have moved the seqid on (RFC 8881 section 8.2.3).
    pub(crate) fn stateid(&self, given: nfs4_wire::StateId, minor: u32) -> Outcome<StateId> {
        match convert::from_wire(given) {
            StateId::CURRENT if minor > 0 => Ok(StateId {
                seqid: 0,
                ..self.current_stateid()?
            }),
            given => Ok(given),
        }
    }

    /// The same for CLOSE and OPEN_DOWNGRADE, which must not undo an OPEN that they have not seen.
    pub(crate) fn exact_stateid(&self, given: nfs4_wire::StateId, minor: u32) -> Outcome<StateId> {
        match convert::from_wire(given) {
            StateId::CURRENT if minor > 0 => self.current_stateid(),
            given => Ok(given),
        }
    }

    fn current_stateid(&self) -> Outcome<StateId> {
        let is_ordinary = |it: &StateId| it.other != StateId::ANONYMOUS.other;
        Ok(self
            .stateid
            .filter(is_ordinary)
            .ok_or(Status::BAD_STATEID)?)
    }
}

impl Compound<'_> {
    pub(crate) fn current(&self) -> Outcome<&CurrentFh> {
        Ok(self.current.as_ref().ok_or(Status::NOFILEHANDLE)?)
    }

    pub(crate) fn saved(&self) -> Outcome<&CurrentFh> {
        Ok(self.saved.as_ref().ok_or(Status::NOFILEHANDLE)?)
    }

    pub(crate) fn stateid(&self, given: nfs4_wire::StateId) -> Outcome<StateId> {
        self.current()?.stateid(given, self.minor())
    }

    /// Answers with a stateid, and makes it the current one.
    pub(crate) fn put_stateid(&mut self, stateid: StateId) {
        self.reply.put(&convert::to_wire(stateid));
        if let Some(current) = &mut self.current {
            current.stateid = Some(stateid);
        }
    }

    pub(crate) fn put_handle(&mut self, bytes: &[u8]) -> Outcome {
        self.set_current(self.exports.verify(bytes)?)
    }

    /// Makes a handle current, if its export admits the client.
    pub(crate) fn set_current(&mut self, handle: Handle) -> Outcome {
        let (caller, needs_other_flavor) = match self.admit(&handle) {
            Err(NotAdmitted::Refused(Refusal::Flavor(_) | Refusal::Transport(_)))
                if self.defers_wrongsec() =>
            {
                (self.exports.anonymous_caller(&self.sender.peer), true)
            }
            admitted => (admitted.map_err(|cause| self.refuse(cause))?, false),
        };
        self.require_current_names()?;
        let (file_system, bytes) = (handle.file_system_index(), self.operations.record().len());
        if self.charged != Some(file_system) {
            self.task.owner.load.discharge(self.charged.take(), bytes);
            if !self.task.owner.load.charge(file_system, bytes) {
                limited!(
                    warn,
                    "delayed a request from {}: its file system does not answer",
                    self.task.owner.peer
                );
                return Err(Status::DELAY.into());
            }
            self.charged = Some(file_system);
        }
        self.current = Some(CurrentFh {
            handle,
            caller,
            needs_other_flavor,
            node: None,
            stateid: None,
        });
        Ok(())
    }

    /// Whether it is for the next operation to answer WRONGSEC (RFC 8881 section 2.6.3.1.1).
    fn defers_wrongsec(&self) -> bool {
        match self.next_opcode() {
            Some(OpCode::SECINFO | OpCode::SECINFO_NO_NAME) => true,
            None
            | Some(
                OpCode::LOOKUP
                | OpCode::LOOKUPP
                | OpCode::OPEN
                | OpCode::PUTFH
                | OpCode::PUTROOTFH
                | OpCode::PUTPUBFH,
            ) => self.minor() > 0,
            _ => false,
        }
    }

    /// Makes current a directory's entry or parent, which may be in another export.
    pub(crate) fn cross_to(&mut self, node: Node) -> Outcome {
        let current = self.current()?;
        if current.needs_other_flavor || !node.handle().shares_subtree_with(&current.handle) {
            self.set_current(node.handle().clone())?;
            if self.current()?.needs_other_flavor {
                return Err(Status::WRONGSEC.into());
            }
        }
        self.set_current_node(node);
        Ok(())
    }

    /// Makes current a file of the same export.
    pub(crate) fn set_current_node(&mut self, node: Node) {
        if let Some(current) = &mut self.current {
            current.handle = node.handle().clone();
            current.node = Some(node);
            current.stateid = None;
        }
    }

    /// Finds the current file now, so that later operations need not.
    pub(crate) async fn resolve_current(&mut self) -> Outcome {
        let node = self.node(self.current()?).await?;
        if let Some(current) = &mut self.current {
            current.node = Some(node);
        }
        Ok(())
    }

    /// Finds the current file, and whether a referral has come over it since its handle was given.
    pub(crate) async fn check_referral(&mut self) -> Outcome {
        self.resolve_current().await?;
        let current = self.current()?;
        let node = self.node(current).await?;
        let examine = |wait| match self.exports.presence_of(&self.sender.peer, &node, wait) {
            // A search could outlast the grace period, and so cost locks on unrelated files.
            Err(Error::Searching) if self.state.in_grace() => Ok(FsPresence::Present),
            presence => presence,
        };
        let presence = self.until_found(current, examine).await?;
        if let Some(current) = &mut self.current {
            current.caller.presence = presence;
        }
        Ok(())
    }

    pub(crate) async fn node(&self, target: &CurrentFh) -> Outcome<Node> {
        match &target.node {
            Some(node) => Ok(node.clone()),
            None => {
                let resolve = |wait| self.exports.resolve(&target.handle, wait);
                match self.try_call(target, resolve).await {
                    Err(Error::Searching) => Box::pin(self.until_found(target, resolve)).await,
                    outcome => Ok(outcome?),
                }
            }
        }
    }

    /// Whether the current file's disk is expected back.
    pub(crate) async fn is_away(&self) -> Outcome<bool> {
        let current = self.current()?;
        let resolve = |wait| self.exports.resolve(&current.handle, wait);
        Ok(current.node.is_none()
            && matches!(
                self.try_call(current, resolve).await,
                Err(Error::Unavailable)
            ))
    }

    /// Repeats a call while a search goes on, and lets other requests run in between.
    pub(crate) async fn until_found<T>(
        &self,
        target: &CurrentFh,
        mut call: impl FnMut(Wait) -> nfs4_export::Result<T>,
    ) -> Outcome<T> {
        let started = Instant::now();
        loop {
            match self.try_call(target, &mut call).await {
                Err(Error::Searching) if started.elapsed() < SEARCH_TIMEOUT => {
                    // Many can be waiting for one long search.
                    let pause = SEARCH_PAUSE.max(started.elapsed() / 128);
                    self.service.sleep(pause).await
                }
                outcome => return Ok(outcome?),
            }
        }
    }

    /// The current file, on a thread that may wait for its disk.
    pub(crate) async fn current_on_worker(&self) -> Outcome<(&ExportCaller, Node, MayWait)> {
        let current = self.current()?;
        let may_wait = self.task.move_to(current.handle.file_system_index()).await;
        Ok((&current.caller, self.node(current).await?, may_wait))
    }

    /// Tries a call without waiting, and if it has to wait makes it again on a worker.
    pub(crate) async fn call_export<T>(
        &self,
        target: &CurrentFh,
        mut call: impl FnMut(Wait) -> nfs4_export::Result<T>,
    ) -> Outcome<T> {
        Ok(self.try_call(target, &mut call).await?)
    }

    /// Like `call_export`, for a call that fills a large reply. Replies may pile up while it is queued.
    pub(crate) async fn call_to_read<T>(
        &self,
        target: &CurrentFh,
        mut call: impl FnMut(Wait) -> nfs4_export::Result<T>,
    ) -> Outcome<T> {
        let file_system = target.handle.file_system_index();
        if self.task.may_wait_for(file_system).is_none() {
            match call(Wait::Never) {
                Err(Error::WouldBlock) => _ = self.task.move_to(file_system).await,
                outcome => return Ok(outcome?),
            }
        }
        self.wait_for_unsent_replies().await;
        self.call_export(target, call).await
    }

    pub(crate) async fn wait_for_unsent_replies(&self) {
        if self.task.owner.has_too_many_replies() {
            Box::pin(self.task.owner.wait_for_replies_to_leave()).await;
        }
    }

    async fn try_call<T>(
        &self,
        target: &CurrentFh,
        mut call: impl FnMut(Wait) -> nfs4_export::Result<T>,
    ) -> nfs4_export::Result<T> {
        let file_system = target.handle.file_system_index();
        if let Some(may_wait) = self.task.may_wait_for(file_system) {
            return call(may_wait.into());
        }
        match call(Wait::Never) {
            Err(Error::WouldBlock) => {}
            outcome => return outcome,
        }
        call(self.task.move_to(file_system).await.into())
    }
}
