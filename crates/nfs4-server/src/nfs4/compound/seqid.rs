//! The seqids that order a 4.0 owner's operations, and the replay of a retried one.

use std::hash::{DefaultHasher, Hash, Hasher};

use nfs4_state::seqid::Seqid;
use nfs4_state::{Range, StateId};
use nfs4_wire::{OpCode, Status};

use super::Compound;
use crate::request::Outcome;
use crate::state::CachedReply;

impl Compound<'_> {
    /// In 4.0, waits for the owner's earlier operation and checks the seqid. Returns false for a
    /// retry.
    pub(crate) async fn begin_seqid_op(&mut self, stateid: StateId, seqid: u32) -> Outcome<bool> {
        if self.minor() > 0 {
            return Ok(true);
        }
        let seqid = self.seqid(seqid)?;
        let begun = self.state.begin_stateid(stateid, seqid, self.now).await?;
        Ok(self.sequencing.hold_seqid(begun))
    }

    /// The same for a CLOSE, or with its `range` a LOCKU. Linux has given the state up by then, and
    /// does not reclaim it.
    pub(crate) async fn begin_release(
        &mut self,
        stateid: StateId,
        seqid: u32,
        range: Option<Range>,
    ) -> Outcome<bool> {
        let begun = self.begin_seqid_op(stateid, seqid).await;
        if begun
            .as_ref()
            .is_err_and(|it| it.status == Status::STALE_STATEID)
        {
            (self.state).note_stale_release(stateid, self.current()?.key(), range);
        }
        begun
    }

    /// The running 4.0 operation's seqid, with a digest of its arguments, its file and its user.
    pub(crate) fn seqid(&self, number: u32) -> Outcome<Seqid> {
        let current = self.current()?;
        let arguments = self.operations.current_bytes();
        let mut hasher = DefaultHasher::new();
        (arguments, current.handle.as_bytes(), current.caller.uid()).hash(&mut hasher);
        Ok(Seqid {
            number,
            digest: hasher.finish(),
            xid: self.xid,
        })
    }

    /// Replaces the result that begins at `start` with the one that the owner has kept.
    pub(super) fn replay(&mut self, opcode: OpCode, cached: &CachedReply, start: usize) -> Status {
        let handle_at = cached.bytes.len() - usize::from(cached.handle_len);
        let (result, handle) = cached.bytes.split_at(handle_at);
        self.reply.truncate(start);
        if !handle.is_empty()
            && let Err(failure) = self.put_handle(handle)
        {
            return self.put_failure(failure, opcode, start);
        }
        self.reply.put_fixed(result);
        cached.status
    }
}
