//! SEQUENCE, which renews the lease and gives a request its slot (RFC 8881 section 18.46).

use super::*;
use crate::session::{Sequenced, Session, Slot};

const CB_PATH_DOWN: u32 = 0x1;
const ADMIN_STATE_REVOKED: u32 = 0x20;
const RECALLABLE_STATE_REVOKED: u32 = 0x40;
const CB_PATH_DOWN_SESSION: u32 = 0x200;

impl<H: Host> StateManager<H> {
    /// SEQUENCE. On success it renews the lease; on failure it leaves the slot as it was.
    ///
    /// # Errors
    /// [`Error::BadSession`], [`Error::TooManyOps`], [`Error::ReqTooBig`], [`Error::BadSlot`],
    /// [`Error::RepTooBigToCache`], [`Error::SeqMisordered`], [`Error::SeqFalseRetry`], or
    /// [`Error::Delay`] for the retry of a request that is still running. For a
    /// [protected](Self::protect) client also [`Error::ConnNotBoundToSession`].
    pub fn sequence(&self, request: Sequence, now: Time) -> Result<Sequenced<H>> {
        let slot = self.sessions.slot(&request)?;
        let session = &slot.session;
        session.slot_count.note_use(request.highest_slot, now);
        let (highest_slot, target_highest_slot) = self.sessions.highest_slots(session);
        let result = SequenceResult {
            session: request.session,
            sequence: request.sequence,
            slot: request.slot,
            highest_slot,
            target_highest_slot,
            status_flags: self.status_flags(session),
        };
        let outcome = slot.take(&request, result, now);
        if result.status_flags & ADMIN_STATE_REVOKED != 0
            && let Ok(Sequenced::New(slot)) = &outcome
        {
            (slot.client().stateids).if_admin_revoked(|all| all.report_all(now));
        }
        outcome
    }

    /// `sr_highest_slotid` and `sr_target_highest_slotid` as they are now. A reply that has waited
    /// for long should carry these, or its client would go back to an old target.
    pub fn highest_slots(&self, slot: &Slot<H>) -> (u32, u32) {
        self.sessions.highest_slots(slot.session())
    }

    fn status_flags(&self, session: &Session<H>) -> u32 {
        let mut flags = 0;
        if H::health(&session.channel) == ChannelHealth::Down {
            flags |= CB_PATH_DOWN_SESSION;
            if !self.sessions.can_call_back(&session.client) {
                flags |= CB_PATH_DOWN;
            }
        }
        if session.client.stateids.has_admin_revoked() {
            flags |= ADMIN_STATE_REVOKED;
        }
        if session.client.stateids.has_revoked() {
            flags |= RECALLABLE_STATE_REVOKED;
        }
        flags
    }
}
