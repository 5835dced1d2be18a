//! Requests that give up or reclaim state, which must get through without its file.

use nfs4_export::{Error, Handle, Wait};
use nfs4_wire::{Bitmap, Op, OpCode, Status, attr};

use super::Compound;
use crate::request::{CurrentFh, Failure};
use crate::state::{convert, descriptors};

impl Compound<'_> {
    /// Whether the next operation gives up state of the current file.
    pub(crate) fn releases_state_next(&self) -> bool {
        self.next_opcode().is_some_and(releases_state)
    }

    /// Whether a failure to find the current file may be passed over, because all that the request
    /// goes on to do is to ask for its attributes and give up its state, as Linux's CLOSE does.
    pub(crate) fn can_skip_file(&self, failure: &Failure) -> bool {
        let mut ahead = self.operations_ahead().map(|op| op.opcode());
        matches!(failure.status, Status::STALE | Status::DELAY)
            && ahead
                .find(|&it| it != OpCode::GETATTR)
                .is_some_and(releases_state)
    }

    /// Whether the rest of the request asks for the lease time alone. A client that is recovering
    /// from a restart reclaims nothing until it has that, so it cannot wait for the root's disk.
    pub(crate) fn asks_only_for_lease_time(&self) -> bool {
        let mut ahead = self.operations_ahead();
        let lease_time = Bitmap::of(&[attr::LEASE_TIME]);
        matches!(ahead.next(), Some(Op::GetAttr(args)) if args.request == lease_time)
            && ahead.next().is_none()
    }

    fn operations_ahead(&self) -> impl Iterator<Item = Op> + use<> {
        let (mut reader, minor) = (self.operations.clone(), self.minor());
        let left = self.header.op_count - self.started;
        (0..left).map_while(move |_| Op::decode_in(minor, &mut reader).ok())
    }

    /// Whether an operation has opened the current file, and no state needs that descriptor.
    pub(super) fn has_left_descriptor(&self, opcode: OpCode) -> bool {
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
        may_open
            && self
                .current
                .as_ref()
                .is_some_and(CurrentFh::has_stray_descriptor)
    }

    /// Closes what the current file's state no longer needs, before a local program can find it open.
    pub(crate) async fn release_descriptors(&mut self) {
        self.current.iter_mut().for_each(CurrentFh::forget_node);
        if let Some(current) = &self.current {
            self.release_descriptors_of(&current.handle).await;
        }
    }

    /// The caller should have dropped its nodes of the file.
    pub(crate) async fn release_descriptors_of(&self, file: &Handle) {
        let key = convert::file_key(file.key());
        let release = |wait| {
            let read_state = || descriptors::hold_of(self.state, key);
            self.exports
                .release_descriptors(convert::export_key(key), read_state, wait)
        };
        // What fails now is left to the sweep.
        if release(Wait::Never) == Err(Error::WouldBlock) {
            let may_wait = self.task.move_to(file.file_system_index()).await;
            let _ = release(may_wait.into());
        }
    }
}

fn releases_state(opcode: OpCode) -> bool {
    matches!(
        opcode,
        OpCode::CLOSE | OpCode::OPEN_DOWNGRADE | OpCode::LOCKU | OpCode::DELEGRETURN
    )
}
