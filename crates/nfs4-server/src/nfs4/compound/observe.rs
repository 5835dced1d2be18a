//! What the log and the metrics are told of a COMPOUND.

use std::time::Instant;

use nfs4_state::Slot;
use nfs4_wire::{OpCode, Status};
use tracing::Span;

use super::Compound;
use crate::metrics::Finished;
use crate::runtime::escape::Escaped;

impl Compound<'_> {
    pub(super) fn span(&self) -> Span {
        tracing::debug_span!(
            "compound",
            peer = %self.task.owner.peer,
            xid = self.call.xid,
            minor = self.minor(),
            tag = %Escaped(&self.header.tag),
        )
    }

    /// `since` is when the operation began, and becomes when the next one does.
    pub(super) fn observe(&self, opcode: OpCode, status: Status, since: &mut Option<Instant>) {
        tracing::debug!(operation = %opcode, %status);
        if let Some(since) = since {
            let began = std::mem::replace(since, Instant::now());
            self.service.metrics.count(Finished {
                address: self.task.owner.peer.ip(),
                client: self.slot.as_ref().map(Slot::client_id),
                opcode,
                status,
                took: *since - began,
            });
        }
    }
}
