//! One incarnation of a client: its identity, its lease and what keeps it alive.

use std::net::IpAddr;
use std::ops::Deref;
use std::time::Duration;

use crossbeam_utils::CachePadded;
use foldhash::fast::FixedState;

use crate::file::FileTable;
use crate::recovery::{Holdings, StableRecord};
use crate::registry::Name;
use crate::sync::{Arc, AtomicBool, AtomicU64, AtomicUsize, Mutex, OnceLock, Ordering, Rank};
use crate::tables::StateidTable;
use crate::{
    ClientId, Host, Modes, Principal, SessionCreated, SessionId, Share, StateManager, Time,
    Verifier,
};

// `Activity::pins` holds the requests in flight, two flags, and above those a wrapping count of all
// requests, by which `retire_if` notices one that came and went while it was deciding.
const IN_FLIGHT: u64 = EVICTED - 1;
/// The client has been evicted, and is retired once its requests have ended.
const EVICTED: u64 = 1 << 30;
const RETIRED: u64 = 1 << 31;
const ARRIVAL: u64 = 1 << 32;

pub(crate) struct Client<H: Host> {
    pub(crate) id: ClientId,
    pub(crate) name: Name,
    pub(crate) verifier: Verifier,
    pub(crate) principal: Principal,
    /// Where it introduced itself from, if the server has said.
    pub(crate) address: Option<IpAddr>,
    /// Guards reach the files through their client, and so never write a server-wide count.
    pub(crate) files: Arc<FileTable<H>>,
    pub(crate) hasher: FixedState,
    /// What requests write is kept apart from what they only read, and from other clients.
    pub(crate) activity: CachePadded<Activity>,
    /// Set under the name's lock.
    pub(crate) confirmed: AtomicBool,
    pub(crate) reclaim_complete: AtomicBool,
    /// It has chosen `SP4_MACH_CRED`.
    pub(crate) is_protected: AtomicBool,
    /// It was on record when the server started.
    pub(crate) may_reclaim: AtomicBool,
    /// What its record listed then.
    pub(crate) reclaimable: OnceLock<Holdings>,
    /// It has the name of an awaited client of another principal, whose record it must not replace.
    pub(crate) is_namesake: AtomicBool,
    /// Its record is known to be durable. Set under `standing`, to spare OPEN that lock.
    pub(crate) recorded: AtomicBool,
    /// Set under `tables`, to spare SEQUENCE that lock.
    pub(crate) has_revoked: AtomicBool,
    /// The same for the stateids that [`StateManager::revoke_unless`] has ended.
    pub(crate) has_admin_revoked: AtomicBool,
    /// It has left a recall unanswered for long, and gets no more delegations meanwhile.
    pub(crate) is_slow_to_return: AtomicBool,
    /// How many of its opens have a deny mode.
    deny_modes: AtomicUsize,
    /// The server has been told that its lease has run out.
    pub(crate) by_courtesy: AtomicBool,
    pub(crate) standing: Mutex<StableRecord>,
    pub(crate) record: Mutex<ClientChannels<H>>,
    pub(crate) tables: CachePadded<Mutex<StateidTable<H>>>,
}

pub(crate) struct Activity {
    pins: AtomicU64,
    renewed: AtomicU64,
    /// How many byte ranges the client has locked.
    pub(crate) ranges: AtomicUsize,
}

pub(crate) struct ClientChannels<H: Host> {
    /// 4.0: the callback in force.
    pub(crate) callback: Option<Callback<H>>,
    /// 4.0: the callback that awaits SETCLIENTID_CONFIRM.
    pub(crate) proposed: Option<Callback<H>>,
    pub(crate) sessions: Vec<SessionId>,
    /// The one-slot reply cache of CREATE_SESSION.
    pub(crate) last_created: Option<SessionCreated>,
}

impl<H: Host> ClientChannels<H> {
    /// The sequence ID of the next CREATE_SESSION.
    pub(crate) fn next_sequence(&self) -> u32 {
        self.last_created
            .map_or(1, |last| last.sequence.wrapping_add(1))
    }
}

pub(crate) struct Callback<H: Host> {
    pub(crate) confirm: Verifier,
    pub(crate) channel: H::Channel,
}

impl<H: Host> Client<H> {
    pub(crate) fn new(
        manager: &StateManager<H>,
        name: Name,
        verifier: Verifier,
        principal: Principal,
        address: Option<IpAddr>,
        now: Time,
    ) -> Self {
        let record = ClientChannels {
            callback: None,
            proposed: None,
            sessions: Vec::new(),
            last_created: None,
        };
        let hasher = manager.issuer.hasher();
        Self {
            id: manager.issuer.client_id(),
            name,
            verifier,
            principal,
            address,
            files: manager.files.clone(),
            activity: CachePadded::new(Activity {
                pins: AtomicU64::new(0),
                renewed: AtomicU64::new(now.as_millis()),
                ranges: AtomicUsize::new(0),
            }),
            confirmed: AtomicBool::new(false),
            reclaim_complete: AtomicBool::new(false),
            is_protected: AtomicBool::new(false),
            may_reclaim: AtomicBool::new(false),
            reclaimable: OnceLock::new(),
            is_namesake: AtomicBool::new(false),
            recorded: AtomicBool::new(false),
            has_revoked: AtomicBool::new(false),
            has_admin_revoked: AtomicBool::new(false),
            is_slow_to_return: AtomicBool::new(false),
            deny_modes: AtomicUsize::new(0),
            by_courtesy: AtomicBool::new(false),
            standing: Mutex::new(Rank::StableRecord, StableRecord::default()),
            record: Mutex::new(Rank::ClientChannels, record),
            tables: CachePadded::new(Mutex::new(
                Rank::StateidTable,
                StateidTable::new(hasher.clone()),
            )),
            hasher,
        }
    }

    pub(crate) fn uses_sessions(&self) -> bool {
        self.name.sessions
    }

    pub(crate) fn is_confirmed(&self) -> bool {
        self.confirmed.load(Ordering::Acquire)
    }

    pub(crate) fn has_state(&self) -> bool {
        let record = self.record.lock();
        !record.sessions.is_empty() || self.holds_files()
    }

    pub(crate) fn holds_files(&self) -> bool {
        self.tables.lock().holds_files()
    }

    pub(crate) fn has_deny_modes(&self) -> bool {
        self.deny_modes.load(Ordering::Relaxed) > 0
    }

    /// Follows a change of one open's share.
    pub(crate) fn count_deny_modes(&self, before: Share, after: Share) {
        match (before.deny != Modes::NONE, after.deny != Modes::NONE) {
            (false, true) => self.deny_modes.fetch_add(1, Ordering::Relaxed),
            (true, false) => self.deny_modes.fetch_sub(1, Ordering::Relaxed),
            _ => return,
        };
    }

    pub(crate) fn owes_reclaim_complete(&self) -> bool {
        self.uses_sessions() && !self.reclaim_complete.load(Ordering::Acquire)
    }

    pub(crate) fn renew(&self, now: Time) {
        // Requests overtake each other. Most find their millisecond there, and write nothing.
        if self.renewed() < now {
            self.activity
                .renewed
                .fetch_max(now.as_millis(), Ordering::Relaxed);
        }
    }

    /// Renews the lease for a request that holds no pin, unless the client is retired or doomed.
    pub(crate) fn try_renew(&self, now: Time) -> bool {
        let pinned = self.pin();
        if pinned {
            self.renew(now);
            self.unpin();
        }
        pinned
    }

    pub(crate) fn renewed(&self) -> Time {
        Time::from_millis(self.activity.renewed.load(Ordering::Relaxed))
    }

    pub(crate) fn lapsed(&self, lease: Duration, now: Time) -> bool {
        self.renewed() + lease < now || self.is_evicted()
    }

    /// Whether its state stands against others.
    pub(crate) fn is_alive(&self, lease: Duration, now: Time) -> bool {
        let is_leased = !self.lapsed(lease, now) || (self.is_pinned() && !self.is_evicted());
        is_leased && !self.is_retired()
    }

    /// Called under the name's lock, or it could make the retiring of an idle client fail.
    pub(crate) fn mark_evicted(&self) {
        self.activity.pins.fetch_or(EVICTED, Ordering::AcqRel);
    }

    pub(crate) fn is_evicted(&self) -> bool {
        self.activity.pins.load(Ordering::Acquire) & EVICTED != 0
    }

    /// Counts a request in, unless the client is retired or doomed.
    pub(crate) fn pin(&self) -> bool {
        self.activity
            .pins
            .fetch_update(Ordering::SeqCst, Ordering::Acquire, |pins| {
                (pins & (RETIRED | EVICTED) == 0).then(|| pins.wrapping_add(ARRIVAL + 1))
            })
            .is_ok()
    }

    pub(crate) fn unpin(&self) {
        self.activity.pins.fetch_sub(1, Ordering::Release);
    }

    pub(crate) fn is_pinned(&self) -> bool {
        self.activity.pins.load(Ordering::SeqCst) & IN_FLIGHT != 0
    }

    pub(crate) fn is_retired(&self) -> bool {
        self.activity.pins.load(Ordering::Acquire) & RETIRED != 0
    }

    /// Shuts out all further requests, if none is in flight and `condition` holds.
    pub(crate) fn retire_if(&self, condition: impl FnOnce() -> bool) -> bool {
        let pins = self.activity.pins.load(Ordering::Acquire);
        pins & (IN_FLIGHT | RETIRED) == 0
            && condition()
            && self
                .activity
                .pins
                .compare_exchange(pins, pins | RETIRED, Ordering::AcqRel, Ordering::Acquire)
                .is_ok()
    }
}

/// A client that cannot be retired while this lives.
pub(crate) struct Pinned<H: Host>(Arc<Client<H>>);

impl<H: Host> Pinned<H> {
    pub(crate) fn new(client: Arc<Client<H>>) -> Option<Self> {
        client.pin().then(|| Self(client))
    }

    /// Another pin on a client that the caller has pinned.
    pub(crate) fn again(client: &Arc<Client<H>>) -> Self {
        client.activity.pins.fetch_add(1, Ordering::Relaxed);
        Self(client.clone())
    }
}

impl<H: Host> Deref for Pinned<H> {
    type Target = Arc<Client<H>>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<H: Host> Drop for Pinned<H> {
    fn drop(&mut self) {
        self.0.unpin();
    }
}
