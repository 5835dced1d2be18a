//! Keeping replies for retries, and sending them again: by slot, or in 4.0 by owner.

use std::hash::{DefaultHasher, Hash, Hasher};

use nfs4_state::{Begun, Caller, ClientId, Seqid, Slot};
use nfs4_wire::{OpCode, Status};

use super::Outcome;
use crate::nfs4::compound::Compound;
use crate::state::host::{CachedReply, ServerHost};

/// What a request turned out to repeat.
pub(crate) enum Retry {
    /// A whole request, whose reply a slot has kept.
    Request(CachedReply),
    /// A whole request, whose reply was not kept.
    Uncached,
    /// The running operation, whose result a 4.0 owner has kept.
    Operation(CachedReply),
}

impl Compound<'_> {
    pub(crate) fn slot(&self) -> Outcome<&Slot<ServerHost>> {
        Ok(self.slot.as_ref().ok_or(Status::OP_NOT_IN_SESSION)?)
    }

    /// Who is asking. A 4.0 request does not say.
    pub(crate) fn client_id(&self) -> Option<ClientId> {
        self.slot.as_ref().map(Slot::client_id)
    }

    /// The client of [`state_caller`](Self::state_caller).
    pub(crate) fn state_client(&self) -> Outcome<ClientId> {
        match &self.turn {
            Some(turn) => Ok(turn.client_id()),
            None => Ok(self.slot()?.client_id()),
        }
    }

    /// On whose behalf state changes.
    pub(crate) fn state_caller(&self) -> Outcome<Caller<'_, ServerHost>> {
        match &self.turn {
            Some(turn) => Ok(turn.into()),
            None => Ok(self.slot()?.into()),
        }
    }

    /// The running 4.0 operation's seqid, with a digest of its arguments, its file and its user.
    pub(crate) fn seqid(&self, number: u32) -> Outcome<Seqid> {
        let current = self.current()?;
        let arguments = &self.operations.record()[self.operation_start..self.operations.position()];
        let mut hasher = DefaultHasher::new();
        (arguments, current.handle.as_bytes(), current.caller.uid()).hash(&mut hasher);
        Ok(Seqid {
            number,
            digest: hasher.finish(),
            xid: self.call.xid,
        })
    }

    /// Returns false for a retry, for which the operation has nothing left to do.
    #[must_use]
    pub(crate) fn hold_seqid(&mut self, begun: Begun<ServerHost>) -> bool {
        match begun {
            Begun::Turn(turn) => self.turn = Some(turn),
            Begun::Replay(kept) => self.retry = Some(Retry::Operation(kept)),
        }
        self.turn.is_some()
    }

    pub(crate) fn is_replayed(&self) -> bool {
        matches!(self.retry, Some(Retry::Request(_)))
    }

    /// Ends the operation whose result begins at `start`, and gives its final status.
    pub(crate) fn finish_seqid_op(
        &mut self,
        opcode: OpCode,
        status: Status,
        start: usize,
    ) -> Status {
        let is_transient = matches!(status, Status::DELAY | Status::GRACE);
        if let Some(turn) = self.turn.take_if(|_| is_transient) {
            turn.finish_without_reply();
        } else if let Some(turn) = self.turn.take() {
            let end = self.reply.position();
            let opened = self
                .current
                .as_ref()
                .filter(|_| opcode == OpCode::OPEN && status.is_ok());
            self.reply
                .put_fixed(opened.map_or(&[], |file| file.handle.as_bytes()));
            let handle_len = opened.map_or(0, |file| file.handle.as_bytes().len());
            let bytes = self
                .reply
                .copy_from(start)
                .slice(..end - start + handle_len);
            self.reply.truncate(end);
            turn.finish(
                status.0,
                CachedReply {
                    status,
                    bytes,
                    handle_len: handle_len as u8,
                },
            );
        }
        match self
            .retry
            .take_if(|retry| matches!(retry, Retry::Operation(_)))
        {
            Some(Retry::Operation(kept)) => self.replay_operation(opcode, &kept, start),
            _ => status,
        }
    }

    fn replay_operation(&mut self, opcode: OpCode, kept: &CachedReply, start: usize) -> Status {
        let (result, handle) = kept
            .bytes
            .split_at(kept.bytes.len() - usize::from(kept.handle_len));
        self.reply.truncate(start);
        let restored = if handle.is_empty() {
            Ok(())
        } else {
            self.put_handle(handle)
        };
        match restored {
            Ok(()) => {
                self.reply.put_fixed(result);
                kept.status
            }
            Err(failure) => self.put_failure(failure, opcode, start),
        }
    }

    /// Ends the request whose count of results is at `count_at`, and gives its final status.
    pub(crate) fn finish_slot(&mut self, status: Status, count_at: usize) -> Status {
        if let Some(slot) = self.slot.take() {
            slot.finish(self.cache_this.then(|| CachedReply {
                status,
                bytes: self.reply.copy_from(count_at),
                handle_len: 0,
            }));
        }
        match self.retry.take() {
            Some(Retry::Request(kept)) => {
                self.reply.truncate(count_at);
                self.reply.append(&kept.bytes);
                kept.status
            }
            _ => status,
        }
    }
}
