use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use nfs4_wire::{CreateSessionResult, ExchangeIdResult, SequenceArgs, SequenceResult, SessionId};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::{Error, Result};

/// A session grows to no more slots than Linux's.
const MAX_SLOTS: u32 = 1024;

/// A session and its fore channel's slots.
#[derive(Debug)]
pub struct Session {
    pub exchange_id: ExchangeIdResult,
    pub create_session: CreateSessionResult,
    free_slots: Semaphore,
    table: Mutex<SlotTable>,
    target_highest_slot: AtomicU32,
    status_flags: AtomicU32,
}

#[derive(Debug)]
struct SlotTable {
    /// A bit for each slot.
    busy: Vec<u64>,
    next_sequence_id: Vec<u32>,
    retired: usize,
}

impl SlotTable {
    /// Returns the lowest slot that was free, and the highest that is busy.
    fn take_lowest(&mut self) -> (usize, usize) {
        let word = self.busy.iter().position(|&bits| bits != u64::MAX);
        let word = word.expect("a permit stands for a free slot");
        let bit = self.busy[word].trailing_ones() as usize;
        self.busy[word] |= 1 << bit;
        let last = self
            .busy
            .iter()
            .rposition(|&bits| bits != 0)
            .unwrap_or(word);
        (
            word * 64 + bit,
            last * 64 + self.busy[last].ilog2() as usize,
        )
    }
}

impl Session {
    pub(crate) fn new(
        exchange_id: ExchangeIdResult,
        create_session: CreateSessionResult,
        slots: usize,
    ) -> Self {
        let granted = create_session.fore_channel.max_requests;
        let table = SlotTable {
            busy: vec![0; slots.div_ceil(64)],
            next_sequence_id: vec![1; slots],
            retired: 0,
        };
        Self {
            exchange_id,
            create_session,
            free_slots: Semaphore::new(slots),
            table: Mutex::new(table),
            target_highest_slot: AtomicU32::new(granted.saturating_sub(1)),
            status_flags: AtomicU32::new(0),
        }
    }

    pub fn id(&self) -> SessionId {
        self.create_session.session_id
    }

    /// The status flags of the latest SEQUENCE.
    pub fn status_flags(&self) -> u32 {
        self.status_flags.load(Relaxed)
    }

    /// The target in the latest SEQUENCE.
    pub fn target_highest_slot(&self) -> u32 {
        self.target_highest_slot.load(Relaxed)
    }

    /// Like Linux, uses the slots that a server offers beyond those of CREATE_SESSION.
    fn follow_target(&self, result: &SequenceResult) {
        let target = result.target_highest_slot.min(result.highest_slot);
        if target == self.target_highest_slot() {
            return;
        }
        self.target_highest_slot.store(target, Relaxed);
        if target >= self.create_session.fore_channel.max_requests {
            let mut table = self.table.lock();
            let wanted = MAX_SLOTS.min(target.saturating_add(1)) as usize;
            let slots = wanted.max(table.next_sequence_id.len());
            let added = slots - table.next_sequence_id.len();
            table.next_sequence_id.resize(slots, 1);
            table.busy.resize(slots.div_ceil(64), 0);
            self.free_slots.add_permits(added);
        }
    }

    /// Waits for a free slot, and takes the lowest.
    pub async fn take_slot(&self) -> Result<Slot<'_>> {
        let permit = self.free_slots.acquire().await;
        permit.map_err(|_| Error::NoSlots)?.forget();
        Ok(self.take_permitted_slot())
    }

    /// Cannot overtake a caller that waits, since a freed slot's permit goes straight to it.
    pub(crate) fn try_take_slot(&self) -> Option<Slot<'_>> {
        self.free_slots.try_acquire().ok()?.forget();
        Some(self.take_permitted_slot())
    }

    fn take_permitted_slot(&self) -> Slot<'_> {
        let mut table = self.table.lock();
        let (slot, highest_slot) = table.take_lowest();
        let sequence = SequenceArgs {
            session_id: self.id(),
            sequence_id: table.next_sequence_id[slot],
            slot: slot as u32,
            highest_slot: highest_slot as u32,
            cache_this: false,
        };
        Slot {
            session: self,
            sequence,
            in_doubt: false,
        }
    }
}

/// The use of one slot. Dropping it gives the slot back.
#[derive(Debug)]
pub struct Slot<'a> {
    session: &'a Session,
    sequence: SequenceArgs,
    /// A request went out and no reply came, so the server's sequence id is unknown. Such a slot
    /// is never used again.
    pub(crate) in_doubt: bool,
}

impl Slot<'_> {
    /// The arguments for the slot's next request, and for resends of it.
    pub fn sequence(&self, cache_this: bool) -> SequenceArgs {
        SequenceArgs {
            cache_this,
            ..self.sequence
        }
    }

    /// Moves on to the next sequence id. Call it once for each new request that SEQUENCE accepted.
    pub fn advance(&mut self) {
        self.sequence.sequence_id = self.sequence.sequence_id.wrapping_add(1);
    }

    pub(crate) fn accept(&mut self, result: &SequenceResult) -> Result<()> {
        let sent = self.sequence;
        self.advance();
        self.session
            .status_flags
            .store(result.status_flags, Relaxed);
        self.session.follow_target(result);
        if (result.session_id, result.slot, result.sequence_id)
            != (sent.session_id, sent.slot, sent.sequence_id)
        {
            return Err(Error::BadReply(format!(
                "{result:?} does not answer {sent:?}"
            )));
        }
        Ok(())
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        let mut table = self.session.table.lock();
        if self.in_doubt {
            table.retired += 1;
            if table.retired == table.next_sequence_id.len() {
                self.session.free_slots.close();
            }
        } else {
            let slot = self.sequence.slot as usize;
            table.busy[slot / 64] &= !(1 << (slot % 64));
            table.next_sequence_id[slot] = self.sequence.sequence_id;
            self.session.free_slots.add_permits(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_free_slot_is_taken_and_the_highest_busy_one_is_named() {
        let mut table = SlotTable {
            busy: vec![0; 3],
            next_sequence_id: vec![1; 130],
            retired: 0,
        };
        for slot in 0..130 {
            assert_eq!(table.take_lowest(), (slot, slot));
        }
        table.busy = vec![!(1 << 63), 1 << 5, 0];
        assert_eq!(table.take_lowest(), (63, 69));
        assert_eq!(table.take_lowest(), (64, 69));
    }
}
