//! Whether the users of a connection compete for its session's slots, and more slots would help.
//!
//! A client gives each free slot to the next process that waits. So one user with many processes, or
//! with requests that wait for a rate limit, keeps the others waiting. With more slots those requests
//! queue in the server, which is fair to users. A flood of data that the server cannot set aside is
//! better left with few slots: more of it would fill the socket, in which all users wait in one line.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use nfs4_state::Time;

use super::Connection;

const LARGE_REQUEST: usize = 64 << 10;
/// A connection that buffers this much has a flood of data.
const MUCH_DATA: usize = 4 << 20;
const NO_USER: u32 = u32::MAX;

/// What was seen while all the slots were in use.
pub(super) struct SlotUsers {
    last_uid: AtomicU32,
    /// In seconds.
    last_much_data: AtomicU64,
}

impl Default for SlotUsers {
    fn default() -> Self {
        Self {
            last_uid: AtomicU32::new(NO_USER),
            last_much_data: AtomicU64::new(0),
        }
    }
}

impl SlotUsers {
    /// Its requests hold their slots for long, whether or not they took the last one.
    pub(super) fn note_throttled(&self, uid: u32) {
        self.last_uid.store(uid, Relaxed);
    }
}

/// What a session whose slots are all in use needs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SlotNeed {
    More,
    /// Requests hold their slots for long, so taking any away would stop all users for a while.
    Same,
    Fewer,
}

impl Connection {
    /// Called for each request that finds all the slots of CREATE_SESSION in use.
    pub(crate) fn slot_need(&self, uid: u32, request_bytes: usize, now: Time) -> SlotNeed {
        let SlotUsers {
            last_uid,
            last_much_data,
        } = &self.slot_users;
        let second = now.as_millis() / 1000;
        let is_large = request_bytes >= LARGE_REQUEST;
        if is_large {
            last_much_data.store(second, Relaxed);
        }
        let throttled = self.load.throttled_requests();
        if last_uid.load(Relaxed) != uid && last_uid.swap(uid, Relaxed) != NO_USER {
            if self.load.unthrottled_bytes(self.outbox.unsent_bytes()) >= MUCH_DATA {
                last_much_data.store(second, Relaxed);
            } else if throttled > self.load.requests() / 2
                || last_much_data.load(Relaxed) + 1 < second
            {
                return SlotNeed::More;
            }
        }
        match is_large || throttled != 0 {
            true => SlotNeed::Same,
            false => SlotNeed::Fewer,
        }
    }
}
