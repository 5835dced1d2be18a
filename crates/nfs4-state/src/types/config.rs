//! Settings.

use std::time::Duration;

use super::ChannelAttrs;

/// The settings of a [`StateManager`](crate::StateManager).
#[derive(Clone)]
#[non_exhaustive]
pub struct Config {
    /// Differs at each start, so that the client IDs and stateids of an earlier run are stale.
    pub epoch: u32,
    /// Secret random bytes, from which client IDs, session IDs and verifiers are derived.
    pub seed: [u8; 16],
    /// How long a silent client is sure to keep its state. The default is 90 seconds.
    pub lease: Duration,
    /// The most that a session's fore channel is granted. The default is 1,024 slots, 1,024
    /// operations, messages of 1 MiB plus 16 KiB, and cached replies of 8 KiB. A session's reply
    /// cache can grow to `max_requests` times `max_response_size_cached`.
    pub channel_limits: ChannelAttrs,
    /// How much state clients may have.
    pub limits: StateLimits,
    /// The most delegations at a time. The last eighth is reserved for clients that hold less than
    /// their share; other clients are then asked to return some. The default is 65,536, at about 1
    /// KiB each.
    pub max_delegations: usize,
    /// Whether byte-range locks are [mirrored](crate::mirror) to programs outside the server. The
    /// default is not to.
    pub mirror_locks: bool,
    /// Whether work that may take long is left to threads of the server's choice, through
    /// [`TearDown`](crate::Effect::TearDown), [`UpdateMirror`](crate::Effect::UpdateMirror) and
    /// [`WouldBlock`](crate::Error::WouldBlock); with over 256 clients on record, only the tick ends
    /// the grace period. The default is that each call does all its work.
    pub defer_long_work: bool,
    /// Whether the grace period lets through what no reclaim can conflict with (RFC 8881 section
    /// 8.4.2.1). The default is not to. A server that sets this also:
    ///
    /// - stores each record's [`holdings`](crate::ClientRecord::holdings), and gives them back,
    /// - changes no existing file in an OPEN before [`reserve`](crate::StateManager::reserve),
    /// - calls [`note_created`](crate::StateManager::note_created), and
    /// - keeps a removed file usable by handle while it
    ///   [may be reclaimed](crate::StateManager::may_be_reclaimed).
    ///
    /// To hold up only some files, it stores each record's [`details`](crate::ClientRecord::details)
    /// and a [`PlannedStop`](crate::PlannedStop). A file's [`inode`](crate::FileKey::inode) and
    /// [`generation`](crate::FileKey::generation) must then outlast a restart.
    pub early_grace: bool,
}

impl Config {
    /// The default settings, for the given [`epoch`](Self::epoch) and [`seed`](Self::seed).
    pub fn new(epoch: u32, seed: [u8; 16]) -> Self {
        const MESSAGE: u32 = (1024 + 16) * 1024;
        Self {
            epoch,
            seed,
            lease: Duration::from_secs(90),
            limits: StateLimits::default(),
            max_delegations: 1 << 16,
            mirror_locks: false,
            defer_long_work: false,
            early_grace: false,
            channel_limits: ChannelAttrs {
                max_request_size: MESSAGE,
                max_response_size: MESSAGE,
                max_response_size_cached: 8192,
                max_operations: 1024,
                max_requests: 1024,
            },
        }
    }
}

/// How much state clients may have. Beyond these, an operation fails with
/// [`Resource`](crate::Error::Resource). Opens and locks that are reclaimed count, but are never
/// refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StateLimits {
    /// Confirmed clients. The last sixteenth is reserved for addresses that have few. Once only
    /// that reserve is left, clients whose leases have run out are expired. The default is 100,000.
    pub clients: usize,
    /// Unconfirmed clients. Past this, the oldest is forgotten, unless the newest comes from an
    /// address that has more. The default is 16,384.
    pub unconfirmed_clients: usize,
    /// Sessions of one client. The default is 64.
    pub sessions: usize,
    /// 4.0 open owners, and as many lock owners, for each client. The default is 1,000,000.
    pub owners: usize,
    /// Opens of one client. The default is 2,000,000.
    pub opens: usize,
    /// Locked ranges, and as many lock stateids, for each client. The default is 1,000,000.
    pub locks: usize,
}

impl Default for StateLimits {
    fn default() -> Self {
        Self {
            clients: 100_000,
            unconfirmed_clients: 16_384,
            sessions: 64,
            owners: 1_000_000,
            opens: 2_000_000,
            locks: 1_000_000,
        }
    }
}
