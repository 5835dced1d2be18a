//! Settings.

use std::time::Duration;

use crate::{ChannelAttrs, Limits};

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
    pub limits: Limits,
    /// The most delegations at a time. The last eighth is for clients that have less than their
    /// share, and the others are then asked to give some back. The default is 65,536, at about 1 KiB each.
    pub max_delegations: usize,
    /// Whether the union of all byte-range locks is kept in step with the outside, through
    /// [`Host::mirror_lock`](crate::Host::mirror_lock). The default is not to.
    pub mirror_locks: bool,
    /// Whether work that may take long is left to threads of the server's choice. The default is not
    /// to. A server that sets this also:
    ///
    /// - carries out [`TearDown`](crate::Effect::TearDown) and
    ///   [`UpdateMirror`](crate::Effect::UpdateMirror), and
    /// - repeats a call that answers `Delay` on a thread that [may wait](crate::Host::may_wait).
    pub defer_long_work: bool,
    /// Whether the grace period lets through what no reclaim can conflict with (RFC 8881 section
    /// 8.4.2.1). The default is not to. A server that sets this also:
    ///
    /// - stores each record's [`holdings`](crate::ClientRecord::holdings),
    /// - changes no existing file in an OPEN before [`reserve`](crate::StateManager::reserve),
    /// - calls [`note_created`](crate::StateManager::note_created), and
    /// - keeps a removed file usable by handle while it
    ///   [may be reclaimed](crate::StateManager::may_be_reclaimed).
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
            limits: Limits::default(),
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
