//! Holding requests to the grace period, and ending it (RFC 8881 section 8.4.2).

use super::StateManager;
use crate::client::{Client, NameEntry};
use crate::recovery::Claimant;
use crate::sync::Signal;
use crate::types::{Access, Claim, Error, FileKey, Host, Range, Result, StateId, Time};

/// With `defer_long_work` and more clients than this on record, only the tick ends the period.
const FEW_CLIENTS: usize = 256;

impl<H: Host> StateManager<H> {
    /// Whether the grace period after a restart is still on, so that new state may be refused.
    pub fn in_grace(&self) -> bool {
        self.recovery.grace.is_on()
    }

    /// Whether an open of `file` may yet be reclaimed.
    pub fn may_be_reclaimed(&self, file: FileKey) -> bool {
        self.recovery.may_be_reclaimed(file)
    }

    /// Call this when a 4.0 CLOSE or DELEGRETURN, or with its `range` a LOCKU, fails with
    /// [`StaleStateId`](Error::StaleStateId). The client has given that state up and will not reclaim
    /// it, so it no longer holds up others after a planned stop.
    pub fn note_stale_release(&self, stateid: StateId, file: FileKey, range: Option<Range>) {
        self.recovery.note_released(stateid, file, range);
    }

    /// Waits until a pinned client may be granted an open or a lock on these grounds.
    pub(crate) async fn admit(&self, client: &Client<H>, claim: Claim, now: Time) -> Result<()> {
        let is_routine = claim == Claim::New
            && !self.in_grace()
            && !client.reclaim.owes_reclaim_complete()
            && client.is_durably_on_record();
        if is_routine {
            return Ok(());
        }
        // Boxed, or every OPEN and LOCK would carry room for its waits.
        Box::pin(self.examine_claim(client, claim, now)).await
    }

    async fn examine_claim(&self, client: &Client<H>, claim: Claim, now: Time) -> Result<()> {
        match claim {
            // `check_grace` decides, once the file is known.
            Claim::New if self.in_grace() && self.recovery.serves_early(&client.reclaim) => {}
            Claim::New => {
                if self.in_grace() {
                    self.end_grace_if_due(now).await;
                }
                if self.in_grace() || client.reclaim.owes_reclaim_complete() {
                    return Err(Error::Grace);
                }
            }
            Claim::Reclaim => self.recovery.grace.admit_reclaim(&client.reclaim, now)?,
            // The delegation covers this open, and was admitted itself.
            Claim::Delegated(stateid) => return client.stateids.get(stateid).map(drop),
        }
        client.put_on_record(claim).await
    }

    /// Fails with `Grace` if `access` has to wait for the period's end. `client` is `None` if it is
    /// not known.
    pub(crate) fn check_grace(
        &self,
        client: Option<&Client<H>>,
        file: FileKey,
        access: Access<'_>,
        now: Time,
    ) -> Result<()> {
        let status = client.map(|it| &it.reclaim);
        if !self.recovery.holds_up(status, file, access) {
            return Ok(());
        }
        self.advance_grace(now);
        let is_held_up = self.recovery.holds_up(status, file, access);
        (!is_held_up).then_some(()).ok_or(Error::Grace)
    }

    /// Waits for storage, if the removal of records is all that holds up the end.
    pub(crate) async fn end_grace_if_due(&self, now: Time) {
        for removal in self.advance_grace(now) {
            removal.wait().await;
        }
        self.advance_grace(now);
    }

    fn advance_grace(&self, now: Time) -> Vec<Signal> {
        let most_clients = self.config.defer_long_work.then_some(FEW_CLIENTS);
        self.advance_grace_for(most_clients.unwrap_or(usize::MAX), now)
    }

    pub(crate) fn advance_grace_for(&self, most_clients: usize, now: Time) -> Vec<Signal> {
        let purge = |it: &Claimant| self.with_name(&it.name, |entry| self.purge(entry, it));
        (self.recovery.grace).advance(most_clients, now, purge, || {
            self.recovery.report_end_of_grace()
        })
    }

    /// Takes a client of the previous run off the record, unless it has reclaimed.
    pub(crate) fn purge(&self, entry: &NameEntry<'_, H>, old: &Claimant) -> Option<Signal> {
        match entry.confirmed() {
            Some(client) => client.settle_old_record(&old.principal),
            None => Some(self.recovery.remove_record(&old.name, &old.principal)),
        }
    }
}
