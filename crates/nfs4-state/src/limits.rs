//! Bounds on the state that clients can make.

use crate::client::Client;
use crate::sync::Ordering;
use crate::{Error, Host, Result, StateManager};

/// While memory is short, a client that has this many owners, opens or locks gets no more.
const UNDER_PRESSURE: usize = 4096;

/// How much state clients may have. Beyond these, an operation fails with [`Error::Resource`].
/// Opens and locks that are reclaimed count, but are never refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// Confirmed clients. The last sixteenth is for addresses that have few, and from there on those
    /// whose leases have run out are expired. The default is 100,000.
    pub clients: usize,
    /// A client that is not confirmed is forgotten after this many newer ones, unless those come from
    /// an address that has more. The default is 16,384.
    pub unconfirmed_clients: usize,
    /// For each client. The default is 64.
    pub sessions: usize,
    /// 4.0 open owners, and as many lock owners, for each client. The default is 1,000,000.
    pub owners: usize,
    /// For each client. The default is 2,000,000.
    pub opens: usize,
    /// Locked ranges, and as many lock stateids, for each client. The default is 1,000,000.
    pub locks: usize,
}

impl Default for Limits {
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

impl<H: Host> StateManager<H> {
    /// Fails unless a client that has `held` of something may have another.
    pub(crate) fn check_limit(&self, held: usize, limit: usize) -> Result<()> {
        let is_full = held >= limit || (held >= UNDER_PRESSURE && self.pressure.is_on());
        if is_full {
            Err(Error::Resource)
        } else {
            Ok(())
        }
    }

    pub(crate) fn check_limit_for_range(&self, client: &Client<H>) -> Result<()> {
        self.check_limit(
            client.activity.ranges.load(Ordering::Relaxed),
            self.config.limits.locks,
        )
    }
}
