//! Granting, during the grace period, what no reclaim can conflict with (RFC 8881 section 8.4.2.1).

use super::{Access, Holdings};
use crate::client::Client;
use crate::sync::Ordering;
use crate::{Admission, Error, FileKey, Host, Result, StateManager, Time};

impl<H: Host> StateManager<H> {
    /// Tells the manager that this OPEN has just made `file`, so that no reclaim can name it and
    /// [`early_grace`](crate::Config::early_grace) need hold up nothing on it. Call it before
    /// [`reserve`](Self::reserve), and not for a retried exclusive create that found its file.
    pub fn note_created(&self, admission: &mut Admission<'_, H>, file: FileKey) {
        if self.config.early_grace && self.in_grace() {
            admission.created = Some(file);
            self.grace.created.add(file);
        }
    }

    /// Whether an open of `file` may yet be reclaimed.
    pub fn may_be_reclaimed(&self, file: FileKey) -> bool {
        self.grace.require_reclaiming().is_ok() && !self.grace.created.includes(file)
    }

    /// Whether a client may be given anything new before the period is over.
    pub(super) fn serves_early(&self, client: &Client<H>) -> bool {
        // New state would keep it on record, with a right to what it had yet to reclaim.
        let never_finishes = !client.uses_sessions() && client.may_reclaim.load(Ordering::Acquire);
        self.config.early_grace
            && !never_finishes
            && !client.owes_reclaim_complete()
            && !client.is_namesake.load(Ordering::Acquire)
    }

    /// Fails with `Grace` if `access` has to wait for the period's end. `client` is who asks, where
    /// that is known.
    pub(crate) fn check_grace(
        &self,
        client: Option<&Client<H>>,
        file: FileKey,
        access: Access,
        now: Time,
    ) -> Result<()> {
        if !self.in_grace() {
            return Ok(());
        }
        let is_served = client.map_or(self.config.early_grace, |it| self.serves_early(it));
        if is_served
            && (!self.grace.unclaimed().opposes(access) || self.grace.created.includes(file))
        {
            return Ok(());
        }
        self.require_no_grace(now)
    }

    /// Refuses a reclaim against which something may have been granted. Asked under the file's
    /// mutex, so that no reclaim follows a new grant there.
    pub(crate) fn check_reclaim(
        &self,
        client: &Client<H>,
        file: FileKey,
        is_covered: impl FnOnce(Holdings) -> bool,
    ) -> Result<()> {
        let is_created = self.config.early_grace && self.grace.created.includes(file);
        self.grace.require_reclaiming()?;
        if !self.config.early_grace {
            Ok(())
        } else if client.reclaim_complete.load(Ordering::SeqCst) {
            Err(Error::NoGrace)
        } else if !is_created && client.reclaimable.get().copied().is_some_and(is_covered) {
            Ok(())
        } else {
            Err(Error::ReclaimBad)
        }
    }
}
