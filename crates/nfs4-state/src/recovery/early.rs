//! Granting, during the grace period, what no reclaim can conflict with (RFC 8881 section 8.4.2.1).

use super::{ReclaimStatus, Recovery};
use crate::sync::Ordering;
use crate::types::{Access, Error, FileKey, Holdings, Host, Result};

impl<H: Host> Recovery<H> {
    /// Notes that no reclaim can name `file`. Gives `false` if that does not matter.
    pub(crate) fn note_created(&self, file: FileKey) -> bool {
        let matters = self.early_grace && self.grace.is_on();
        if matters {
            self.created.add(file);
        }
        matters
    }

    pub(crate) fn may_be_reclaimed(&self, file: FileKey) -> bool {
        self.grace.require_reclaiming().is_ok() && !self.created.includes(file)
    }

    /// Whether a client may be given any new state before the period is over.
    pub(crate) fn serves_early(&self, client: &ReclaimStatus) -> bool {
        // A 4.0 client cannot say when it has finished. New state would keep it on record, with a
        // right to the state that it had yet to reclaim.
        let never_finishes = !client.uses_sessions && client.may_reclaim();
        self.early_grace
            && !never_finishes
            && !client.owes_reclaim_complete()
            && !client.has_awaited_name.load(Ordering::Acquire)
    }

    /// Whether `access` need not wait for the period's end. `client` is `None` if it is not known.
    pub(crate) fn allows_early(
        &self,
        client: Option<&ReclaimStatus>,
        file: FileKey,
        access: Access,
    ) -> bool {
        client.map_or(self.early_grace, |it| self.serves_early(it))
            && (!self.grace.unclaimed().conflicts_with(access) || self.created.includes(file))
    }

    /// Refuses a reclaim that a new grant may conflict with. Call it under the file's mutex, so that
    /// no reclaim follows a new grant in that file.
    pub(crate) fn check_reclaim(
        &self,
        client: &ReclaimStatus,
        file: FileKey,
        is_covered: impl FnOnce(Holdings) -> bool,
    ) -> Result<()> {
        let is_created = self.early_grace && self.created.includes(file);
        self.grace.require_reclaiming()?;
        if !self.early_grace {
            Ok(())
        } else if client.is_complete.load(Ordering::SeqCst) {
            Err(Error::NoGrace)
        } else if !is_created && client.reclaimable.get().copied().is_some_and(is_covered) {
            Ok(())
        } else {
            Err(Error::ReclaimBad)
        }
    }
}
