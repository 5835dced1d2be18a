//! Clients: each one's lease, callbacks and stable record, and the table that finds them.
//!
//! A [`Client`] is made of parts that each have their own lock, or none. Start at `lease.rs` for how
//! a client lives and ends, and at `names.rs` for how one incarnation replaces another.

mod address_shares;
mod channels;
mod issuer;
mod lease;
mod names;
mod pins;
mod record;
mod table;

use std::net::IpAddr;

use crate::recovery::{ReclaimStatus, Recovery};
use crate::stateid::StateidTable;
use crate::sync::{Arc, AtomicBool, CachePadded, Ordering};
use crate::types::{ClientId, ClientName, Error, Host, Principal, Result, Time, Verifier};
use channels::ClientChannels;
use lease::Lease;
use record::StableRecord;

pub(crate) use issuer::Issuer;
pub(crate) use names::NameEntry;
pub(crate) use pins::{PinShard, Pinned};
pub(crate) use record::Scope;
pub(crate) use table::ClientTable;

/// One incarnation of a client. A client that restarts gets a new one.
pub(crate) struct Client<H: Host> {
    pub(crate) id: ClientId,
    pub(crate) name: ClientName,
    pub(crate) verifier: Verifier,
    pub(crate) principal: Principal,
    /// The address that it introduced itself from, if the server gave one.
    address: Option<IpAddr>,
    /// A request in each millisecond writes this, so it has a cache line to itself.
    pub(crate) lease: CachePadded<Lease<H>>,
    pub(crate) stateids: StateidTable<H>,
    pub(crate) channels: ClientChannels<H>,
    pub(crate) reclaim: ReclaimStatus,
    record: StableRecord,
    pub(crate) recovery: Arc<Recovery<H>>,
    /// Set under the name's lock.
    is_confirmed: AtomicBool,
    /// It has chosen `SP4_MACH_CRED`.
    is_protected: AtomicBool,
    /// At the last tick it had left a recall unanswered for a second.
    is_late_to_return: AtomicBool,
    /// It has left a recall unanswered for long, and gets no more delegations meanwhile.
    is_slow_to_return: AtomicBool,
    /// The server has been told that the lease has run out.
    is_courtesy: AtomicBool,
}

impl<H: Host> Client<H> {
    pub(crate) fn uses_sessions(&self) -> bool {
        self.name.uses_sessions
    }

    pub(crate) fn is_confirmed(&self) -> bool {
        self.is_confirmed.load(Ordering::Acquire)
    }

    /// Whether it has a session, an open or a delegation.
    pub(crate) fn has_state(&self) -> bool {
        (self.channels).has_sessions_or(|| self.stateids.holds_files())
    }

    /// Whether its lease has run out, and it could reclaim nothing after a restart.
    pub(crate) fn can_expire(&self, now: Time) -> bool {
        self.lease.has_lapsed(now) && (!self.stateids.holds_files() || self.is_off_record())
    }

    /// Whether it has something to lose if another principal takes its name.
    pub(crate) fn defends_name(&self, now: Time) -> bool {
        self.has_state() && !self.can_expire(now)
    }

    pub(crate) fn is_protected(&self) -> bool {
        self.is_protected.load(Ordering::Acquire)
    }

    pub(crate) fn set_protected(&self, is_protected: bool) {
        self.is_protected.store(is_protected, Ordering::Release);
    }

    /// With `SP4_MACH_CRED`, only the principal that made a client may manage it, in a request with
    /// integrity (RFC 8881 section 2.10.8.3).
    pub(crate) fn check_machine_credential(&self, machine: Option<&Principal>) -> Result<()> {
        let is_allowed = !self.is_protected() || machine == Some(&self.principal);
        is_allowed.then_some(()).ok_or(Error::WrongCred)
    }

    pub(crate) fn is_late_to_return(&self) -> bool {
        self.is_late_to_return.load(Ordering::Relaxed)
    }

    pub(crate) fn set_late_to_return(&self, is_late: bool) {
        self.is_late_to_return.store(is_late, Ordering::Relaxed);
    }

    pub(crate) fn set_slow_to_return(&self, is_slow: bool) {
        self.is_slow_to_return.store(is_slow, Ordering::Relaxed);
    }

    /// Whether it has been returning its recalled delegations in time.
    pub(crate) fn answers_recalls(&self) -> bool {
        !self.is_slow_to_return.load(Ordering::Relaxed) && !self.stateids.has_revoked()
    }

    /// Gives the previous value.
    pub(crate) fn set_courtesy(&self, is_courtesy: bool) -> bool {
        self.is_courtesy.swap(is_courtesy, Ordering::Relaxed)
    }
}
