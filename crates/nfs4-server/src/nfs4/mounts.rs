//! Telling a failed mount from a routine lookup of a missing name.
//!
//! NFSv4 has no request to mount. A client asks for the root, and looks up each name of the path as
//! any program would. So a name that is missing soon after a PUTROOTFH counts if it is outside all
//! exports. Inside one, it counts if the client uses no file, and then hangs up.

use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use nfs4_state::Time;
use nfs4_wire::OpCode;
use parking_lot::Mutex;

use crate::rpc::Connection;
use crate::runtime::{clock, limited};

const SLOTS: usize = 256;
/// The time from a mount's PUTROOTFH to its last lookup.
const WALK_MILLIS: u64 = 10_000;
/// The time from a failed mount's last lookup to the end of its connection.
const HANGUP_MILLIS: u64 = 2_000;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Miss {
    OutsideExports,
    InsideExport,
}

/// By address, since a mount can have several connections. Addresses that share a slot can cost
/// each other a warning.
pub(super) struct MountAttempts(Box<[Attempt]>);

#[derive(Default)]
struct Attempt {
    /// When the root was last asked for, or zero.
    began: AtomicU64,
    /// Whether the client has done nothing since that a mount does not.
    is_only_walking: AtomicBool,
    suspect: Mutex<Option<Suspect>>,
    /// The suspect's connection, so that closing any other takes no lock.
    connection: AtomicU64,
}

struct Suspect {
    at: u64,
    request: String,
}

impl MountAttempts {
    pub(super) fn new() -> Self {
        Self((0..SLOTS).map(|_| Attempt::default()).collect())
    }

    fn of(&self, connection: &Connection) -> &Attempt {
        let fold = |octets: &[u8]| octets.iter().fold(0, |all, it| all ^ it);
        &self.0[usize::from(match connection.peer.ip() {
            IpAddr::V4(address) => fold(&address.octets()),
            IpAddr::V6(address) => fold(&address.octets()),
        })]
    }

    #[inline]
    pub(super) fn note_operation(&self, connection: &Connection, now: Time, opcode: OpCode) {
        match opcode {
            OpCode::PUTROOTFH => {
                let attempt = self.of(connection);
                attempt.began.store(now.as_millis(), Relaxed);
                attempt.is_only_walking.store(true, Relaxed);
            }
            OpCode::OPEN
            | OpCode::CREATE
            | OpCode::LINK
            | OpCode::READDIR
            | OpCode::REMOVE
            | OpCode::RENAME
            | OpCode::SETATTR => self.of(connection).stop_walking(),
            _ => {}
        }
    }

    pub(super) fn note_miss(
        &self,
        connection: &Connection,
        now: Time,
        miss: Miss,
        request: impl Fn() -> String,
    ) {
        let (attempt, at) = (self.of(connection), now.as_millis());
        let began = attempt.began.load(Relaxed);
        if began == 0 || at > began + WALK_MILLIS {
            return;
        }
        if miss == Miss::OutsideExports {
            limited!(
                warn,
                "refused a mount by {}: that path is not exported to it",
                request()
            );
        } else if attempt.is_only_walking.load(Relaxed) {
            let request = request();
            let earlier = attempt.suspect.lock().replace(Suspect { at, request });
            attempt.connection.store(connection.id, Relaxed);
            // A mount ends at the first missing name.
            if earlier.is_some_and(|it| it.at >= began) {
                attempt.stop_walking();
            }
        }
    }

    pub(super) fn connection_closed(&self, id: u64) {
        let now = clock::now().as_millis();
        for attempt in self.0.iter().filter(|it| it.connection.load(Relaxed) == id) {
            let suspect = attempt.suspect.lock().take();
            if let Some(Suspect { at, request }) = suspect
                && attempt.is_only_walking.load(Relaxed)
                && now <= at + HANGUP_MILLIS
            {
                limited!(
                    warn,
                    "refused a mount by {request}: that path is not exported, since it does not exist"
                );
            }
        }
    }
}

impl Attempt {
    fn stop_walking(&self) {
        if self.is_only_walking.load(Relaxed) {
            self.is_only_walking.store(false, Relaxed);
            self.connection.store(u64::MAX, Relaxed);
        }
    }
}
