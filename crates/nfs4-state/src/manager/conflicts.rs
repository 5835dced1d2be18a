//! Clearing other clients' state out of a request's way: a lapsed client loses it, and a delegation
//! is recalled.

use super::StateManager;
use crate::file::{Conflicting, Recalls};
use crate::types::{ClientId, Error, FileKey, Host, Result, Time};

impl<H: Host> StateManager<H> {
    /// Repeats `attempt` while its conflicts can be ended by expiring lapsed clients. Fails with
    /// `ShareDenied` for a live client's open, and with `Delay` during a recall.
    pub(crate) fn resolve_conflicts<T>(
        &self,
        now: Time,
        attempt: impl Fn(&Recalls<H>) -> Result<T, Conflicting>,
    ) -> Result<T> {
        loop {
            match attempt(&self.delegations.recalls) {
                Ok(outcome) => return Ok(outcome),
                Err(Conflicting::Delegations(holders)) => self.expire_all(&holders, now)?,
                Err(Conflicting::Shares(holders)) => {
                    if !self.expire_if_lapsed(&holders, now)? {
                        return Err(Error::ShareDenied);
                    }
                }
            }
        }
    }

    /// Expires the holders of conflicting state if all their leases have run out, and says whether
    /// it did. Fails with `Delay` if one is still being taken off the record or torn down.
    pub(crate) fn expire_if_lapsed(&self, holders: &[ClientId], now: Time) -> Result<bool> {
        if holders.iter().any(|&holder| self.is_alive(holder, now)) {
            return Ok(false);
        }
        self.expire_all(holders, now).map(|()| true)
    }

    fn expire_all(&self, holders: &[ClientId], now: Time) -> Result<()> {
        let remaining = holders.iter().filter(|&&it| !self.expire(it, now)).count();
        (remaining == 0).then_some(()).ok_or(Error::Delay)
    }

    /// Reports that a program outside the server wants the file. Its delegations are recalled, and
    /// lapsed clients that hold a delegation or a lock in it are expired.
    pub fn recall(&self, file: FileKey, now: Time) {
        let holders =
            (self.files.get(file)).map(|it| it.recall_all(&self.delegations.recalls, now));
        for holder in holders.unwrap_or_default() {
            self.expire(holder, now);
        }
    }
}
