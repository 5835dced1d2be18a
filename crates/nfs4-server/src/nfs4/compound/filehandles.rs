//! Changing the current filehandle, and finding and closing its file.

use nfs4_export::policy::Refusal;
use nfs4_export::{Error, ExportCaller, FsPresence, Handle, MayWait, Node, NotAdmitted};
use nfs4_state::StateId;
use nfs4_wire::{OpCode, Status};

use super::Compound;
use crate::request::{Cause, CurrentFh, Failure, Outcome, require};
use crate::state::convert;

impl Compound<'_> {
    pub(crate) fn current(&self) -> Outcome<&CurrentFh> {
        self.handles.current()
    }

    pub(crate) fn stateid(&self, given: nfs4_wire::StateId) -> Outcome<StateId> {
        self.current()?.stateid(given, self.minor())
    }

    /// Answers with a stateid, and makes it the current one.
    pub(crate) fn put_stateid(&mut self, stateid: StateId) {
        self.reply.put(&convert::to_wire(stateid));
        self.handles.update_current(|it| it.set_stateid(stateid));
    }

    pub(crate) fn put_handle(&mut self, bytes: &[u8]) -> Outcome {
        self.set_current(self.exports.verify(bytes)?)
    }

    /// Makes a handle current, if its export admits the client.
    pub(crate) fn set_current(&mut self, handle: Handle) -> Outcome {
        let mut needs_other_flavor = false;
        let caller = match self.sender.admit(&handle) {
            Ok(caller) => caller,
            Err(NotAdmitted::Refused(Refusal::Flavor(_) | Refusal::Transport(_)))
                if self.defers_wrongsec() =>
            {
                needs_other_flavor = true;
                self.exports.anonymous_caller(self.sender.peer())
            }
            Err(cause) => return Err(self.sender.refuse(cause)),
        };
        self.sender.require_current_names()?;
        let file_system = handle.file_system_index();
        if !self.connection.charge(self.load, file_system) {
            return Err(Failure::from(Status::DELAY).because(Cause::FileSystemHangs));
        }
        self.handles.set_current(handle, caller, needs_other_flavor);
        Ok(())
    }

    /// Whether WRONGSEC is left to the next operation (RFC 8881 section 2.6.3.1.1).
    fn defers_wrongsec(&self) -> bool {
        match self.operations.next_opcode() {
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

    /// Makes a directory's entry or parent the current file. It may be in another export.
    pub(crate) fn cross_to(&mut self, node: Node) -> Outcome {
        let current = self.current()?;
        if current.needs_other_flavor || !node.handle().shares_subtree_with(&current.handle) {
            self.set_current(node.handle().clone())?;
            require(!self.current()?.needs_other_flavor, Status::WRONGSEC)?;
        }
        self.handles.set_current_node(node);
        Ok(())
    }

    /// Finds the current file now, so that later operations need not.
    pub(crate) async fn resolve_current(&mut self) -> Outcome {
        let node = self.disk.node(self.current()?).await?;
        self.handles.update_current(|it| it.set_node(Some(node)));
        Ok(())
    }

    /// Finds the current file, and checks whether a referral has covered it since its handle was
    /// issued.
    pub(crate) async fn check_referral(&mut self) -> Outcome {
        self.resolve_current().await?;
        let current = self.current()?;
        let node = self.disk.node(current).await?;
        let examine = |wait| match self.exports.presence_of(self.sender.peer(), &node, wait) {
            // A search for the file could outlast the grace period, and the client would lose its
            // locks on unrelated files.
            Err(Error::Searching) if self.state.in_grace() => Ok(FsPresence::Present),
            presence => presence,
        };
        let found = self.disk.until_found(current, examine).await?;
        self.handles.update_current(|it| it.caller.presence = found);
        Ok(())
    }

    /// Continues on a worker of the current file, if there is one.
    pub(crate) async fn move_to_current(&self) {
        if let Some(current) = self.handles.try_current() {
            self.disk.move_to(&current.handle).await;
        }
    }

    /// The current file, on a thread that may wait for its disk.
    pub(crate) async fn current_on_worker(&self) -> Outcome<(&ExportCaller, Node, MayWait)> {
        let current = self.current()?;
        let may_wait = self.disk.move_to(&current.handle).await;
        Ok((&current.caller, self.disk.node(current).await?, may_wait))
    }

    /// Whether an operation has opened the current file, and no state needs that descriptor.
    pub(super) fn leaves_unused_descriptor(&self, opcode: OpCode) -> bool {
        let may_open = matches!(
            opcode,
            OpCode::READ
                | OpCode::READ_PLUS
                | OpCode::SEEK
                | OpCode::IO_ADVISE
                | OpCode::LOCKT
                | OpCode::WRITE
                | OpCode::COMMIT
                | OpCode::SETATTR
                | OpCode::ALLOCATE
                | OpCode::DEALLOCATE
                | OpCode::CLONE
        );
        let node = self.handles.try_current().and_then(CurrentFh::node);
        may_open && node.is_some_and(Node::has_stray_descriptor)
    }

    /// Closes the descriptors that the current file's state no longer needs, so that a local
    /// program does not find the file open after the reply.
    pub(crate) async fn release_descriptors(&mut self) {
        self.handles.update_current(|it| it.set_node(None));
        if let Some(CurrentFh { handle, .. }) = self.handles.try_current() {
            self.disk.release_descriptors(self.state, handle).await;
        }
    }
}
