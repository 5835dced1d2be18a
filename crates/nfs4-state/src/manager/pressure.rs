//! Giving memory back when the server is short of it.

use crate::sync::{AtomicBool, AtomicU32, Ordering};
use crate::{Host, StateManager};

/// Sessions are never asked to make do with fewer slots.
const FEWEST_SLOTS: u32 = 4;

pub(crate) struct Pressure {
    on: AtomicBool,
    most_slots: u32,
    slot_target: AtomicU32,
}

impl Pressure {
    pub(crate) fn new(most_slots: u32) -> Self {
        let most_slots = most_slots.max(FEWEST_SLOTS);
        Self {
            on: AtomicBool::new(false),
            most_slots,
            slot_target: AtomicU32::new(most_slots),
        }
    }

    pub(crate) fn is_on(&self) -> bool {
        self.on.load(Ordering::Relaxed)
    }

    pub(crate) fn slot_target(&self) -> u32 {
        self.slot_target.load(Ordering::Relaxed)
    }

    pub(crate) fn adjust_slot_target(&self) {
        let old = self.slot_target();
        let new = if self.is_on() {
            old / 2
        } else {
            old.saturating_mul(2)
        };
        self.slot_target
            .store(new.clamp(FEWEST_SLOTS, self.most_slots), Ordering::Relaxed);
    }
}

impl<H: Host> StateManager<H> {
    /// Says whether memory is short. While it is, no delegation is granted, and each
    /// [`tick`](Self::tick) halves the sessions' slot targets, expires the clients whose leases
    /// have run out, and now and then asks for delegations back.
    pub fn set_memory_pressure(&self, is_short: bool) {
        self.pressure.on.store(is_short, Ordering::Relaxed);
    }
}
