//! SEQUENCE (RFC 8881 section 18.46).

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use nfs4_state::{Sequence, Sequenced};

use super::*;
use crate::request::Retry;
use crate::rpc::SlotNeed;

/// Enough to tell one request from another, without reading a WRITE's payload.
const DIGESTED_BYTES: usize = 512;
/// `sr_highest_slotid` follows the opcode, the status, the session, the sequence ID and the slot.
const HIGHEST_SLOT_OFFSET: usize = 4 + 4 + 16 + 4 + 4;

impl Compound<'_> {
    pub(crate) fn sequence(&mut self, args: SequenceArgs) -> Outcome {
        let request = Sequence {
            session: SessionId(args.session_id),
            sequence: args.sequence_id,
            slot: args.slot,
            highest_slot: args.highest_slot,
            cache_this: args.cache_this,
            connection: self.connection_id(),
            request_size: self.operations.request_size(),
            operations: self.operations.header().op_count as usize,
            digest: self.digest(),
        };
        let result = match self.state.sequence(request, self.now)? {
            Sequenced::New(slot) => {
                let mut result = slot.result();
                if args.highest_slot >= slot.limits().max_requests - 1 {
                    let (uid, size) = (self.task.user(), request.request_size);
                    match self.connection.slot_need(uid, size, self.now) {
                        SlotNeed::More => slot.add_slots(),
                        SlotNeed::Same => {}
                        SlotNeed::Fewer => slot.withdraw_added_slots(),
                    }
                    (result.highest_slot, result.target_highest_slot) =
                        self.state.highest_slots(&slot);
                }
                self.sequencing.hold_slot(slot, args.cache_this);
                result
            }
            Sequenced::Replay(cached) => {
                self.sequencing.note_retry(Retry::Cached(cached));
                return Ok(());
            }
            Sequenced::Uncached(result) => {
                self.sequencing.note_retry(Retry::Uncached);
                result
            }
        };
        self.reply.put(&SequenceResult {
            session_id: result.session.0,
            sequence_id: result.sequence,
            slot: result.slot,
            highest_slot: result.highest_slot,
            target_highest_slot: result.target_highest_slot,
            status_flags: result.status_flags,
        });
        Ok(())
    }

    /// For a request that has waited for long. Linux goes by the target of each reply.
    pub(crate) fn update_highest_slots(&mut self) {
        if let Some(slot) = self.sequencing.try_slot() {
            let (highest, target) = self.state.highest_slots(slot);
            let at = self.reply.first_result_position() + HIGHEST_SLOT_OFFSET;
            self.reply.patch_u32(at, highest);
            self.reply.patch_u32(at + size_of::<u32>(), target);
        }
    }

    /// Equal for a request and its retry: it covers the user and the operations that follow.
    fn digest(&self) -> u64 {
        let rest = self.operations.remaining_bytes();
        let uid = self.sender.claimed_uid().unwrap_or(u32::MAX);
        let leading = &rest[..rest.len().min(DIGESTED_BYTES)];
        if !self.sender.is_plain() {
            // The hash is keyed, so that no other sender can match it and get a protected reply, or
            // get it in the clear.
            static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
            return KEY.hash_one((self.sender.protection(), uid, rest.len(), leading)) & !1;
        }
        let mut checksum = crc32fast::Hasher::new_with_initial(rest.len() as u32);
        checksum.update(leading);
        u64::from(uid) << 32 | u64::from(checksum.finalize()) | 1
    }
}
