//! Granting, during the grace period, what no reclaim can conflict with (RFC 8881 section 8.4.2.1).

use std::collections::HashSet;

use super::{ReclaimStatus, Recovery};
use crate::sync::{Mutex, Ordering, Striped, spread};
use crate::types::{Access, Error, FileKey, Holdings, Host, Result};

/// The files that were made during the grace period, which no reclaim can name.
pub(super) type CreatedFiles = Striped<Mutex<HashSet<FileKey>>, { spread(256) }>;

/// Half a million in all, in 26 MB. A file that does not fit is treated like an older file.
const FILES_PER_STRIPE: usize = 2048;

impl<H: Host> Recovery<H> {
    fn is_created(&self, file: FileKey) -> bool {
        self.created.of(file).lock().contains(&file)
    }

    /// Notes that no reclaim can name `file`. Gives `false` if that does not matter.
    pub(crate) fn note_created(&self, file: FileKey) -> bool {
        let matters = self.early_grace && self.grace.is_on();
        if matters {
            let mut stripe = self.created.of(file).lock();
            if stripe.len() < FILES_PER_STRIPE {
                stripe.insert(file);
            }
        }
        matters
    }

    pub(crate) fn may_be_reclaimed(&self, file: FileKey) -> bool {
        self.grace.require_reclaiming().is_ok() && !self.is_created(file)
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
            && (!self.grace.unclaimed().conflicts_with(access) || self.is_created(file))
    }

    /// Refuses a reclaim that a new grant may conflict with. Call it under the file's mutex, so that
    /// no reclaim follows a new grant in that file.
    pub(crate) fn check_reclaim(
        &self,
        client: &ReclaimStatus,
        file: FileKey,
        is_covered: impl FnOnce(Holdings) -> bool,
    ) -> Result<()> {
        let is_created = self.early_grace && self.is_created(file);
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
