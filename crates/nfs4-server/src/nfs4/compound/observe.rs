//! Timing each operation, and telling the metrics whose it was and which file it used.

use std::mem;

use nfs4_export::Handle;
use nfs4_wire::{OpCode, Status};

use super::Compound;
use crate::metrics::{Finished, Origin};
use crate::runtime::clock;

/// What the metrics need to know from before an operation.
pub(super) struct Observation {
    began: u64,
    /// The current filehandle, if the operation will replace it.
    directory: Option<Handle>,
}

impl Compound<'_> {
    /// `None` unless operations are being counted.
    #[inline]
    pub(super) fn start_observing(&self) -> Option<Observation> {
        let began = self.service.metrics.start_timing()?;
        let directory = None;
        Some(Observation { began, directory })
    }

    /// Logs and counts an operation, and prepares `observation` for the next.
    #[inline]
    pub(super) fn observe(
        &mut self,
        opcode: OpCode,
        status: Status,
        observation: &mut Option<Observation>,
    ) {
        tracing::debug!(operation = %opcode, %status);
        if let Some(observation) = observation {
            self.count(opcode, status, observation);
        }
    }

    fn count(&mut self, opcode: OpCode, status: Status, observation: &mut Observation) {
        let now = clock::nanos();
        let began = mem::replace(&mut observation.began, now);
        let throttled_nanos = mem::take(&mut self.throttled_nanos);
        let finished = Finished {
            opcode,
            status,
            nanos: now.saturating_sub(began + throttled_nanos),
            throttled_nanos,
            bytes: mem::take(&mut self.data_bytes),
        };
        let current = self.handles.try_current().map(|it| &it.handle);
        let file = match opcode {
            // The current filehandle is still that of an earlier operation.
            OpCode::PUTFH | OpCode::PUTROOTFH | OpCode::PUTPUBFH if !status.is_ok() => None,
            _ => observation.directory.as_ref().or(current),
        };
        self.service.metrics.count(finished, file, || self.origin());
        observation.directory = match self.operations.next_opcode() {
            Some(next) if leaves_its_directory(next) => current.cloned(),
            _ => None,
        };
    }

    pub(crate) fn origin(&self) -> Origin {
        Origin {
            address: self.connection.peer.ip(),
            client: self.sequencing.client_id(),
            uid: self.sender.uid(),
        }
    }
}

/// These count for the directory that they begin in, as REMOVE does. A flood of creates then shows
/// as one busy directory, and not as many idle files.
fn leaves_its_directory(opcode: OpCode) -> bool {
    matches!(
        opcode,
        OpCode::LOOKUP
            | OpCode::LOOKUPP
            | OpCode::OPEN
            | OpCode::CREATE
            | OpCode::SECINFO
            | OpCode::SECINFO_NO_NAME
    )
}
