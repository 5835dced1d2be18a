//! Granting, during the grace period, what no reclaim can conflict with (RFC 8881 section 8.4.2.1).

use std::collections::HashMap;

use super::claims::Claims;
use super::{Claimant, ReclaimStatus, Recovery};
use crate::sync::{Arc, FixedState, Mutex, Ordering, Rank, Striped, spread};
use crate::types::*;

pub(super) type ClaimsByFile = Striped<Mutex<Claims>, { spread(256) }>;

/// Joins each client record to what the planned stop lists for it, and files both by file.
pub(super) fn read_claims(
    records: Vec<ClientRecord>,
    planned_stop: PlannedStop,
    hasher: FixedState,
) -> (Vec<Arc<Claimant>>, ClaimsByFile) {
    let claims = ClaimsByFile::new(hasher, || Mutex::new(Rank::Leaf, Claims::default()));
    let entry = |it: StoppedClient| ((it.sessions, it.name, it.principal), it.held);
    let mut stopped: HashMap<_, _> = planned_stop.0.into_iter().map(entry).collect();
    let mut claimants = Vec::new();
    for record in records {
        let principal = record.principal.as_bytes().to_vec();
        let held = stopped.remove(&(record.sessions, record.name.clone(), principal));
        let claimant = Arc::new(Claimant::new(claimants.len(), record, held.is_some()));
        for kind in Holdings::ALL.iter().filter(|_| held.is_none()) {
            for &file in claimant.details.kinds.files_of(kind) {
                (claims.of(file).lock()).add_recorded(claimant.clone(), file, kind);
            }
        }
        for held in held.into_iter().flatten() {
            let stripe = claims.of(FileHash::from(held.file.inode));
            stripe.lock().add_held(claimant.clone(), held);
        }
        claimants.push(claimant);
    }
    claims.iter().for_each(|stripe| stripe.lock().sort());
    (claimants, claims)
}

impl<H: Host> Recovery<H> {
    fn claims_near(&self, file: FileKey) -> &Mutex<Claims> {
        self.claims.of(FileHash::from(file))
    }

    /// Notes that no reclaim can name `file`. Gives `false` if that does not matter.
    pub(crate) fn note_created(&self, file: FileKey) -> bool {
        let matters = self.early_grace && self.grace.is_on();
        if matters {
            self.claims_near(file).lock().note_created(file);
        }
        matters
    }

    /// Whether a reclaim could conflict with `access`.
    fn is_claimed(&self, requester: Option<&Claimant>, file: FileKey, access: Access<'_>) -> bool {
        let mut claims = self.claims_near(file).lock();
        !claims.is_created(file)
            && (self.grace.any_file.conflict_with(requester, access)
                || claims.conflict_with(requester, file, access))
    }

    pub(crate) fn may_be_reclaimed(&self, file: FileKey) -> bool {
        self.grace.require_reclaiming().is_ok()
            && (!self.early_grace || self.is_claimed(None, file, Access::Deletion))
    }

    /// Whether a client may be given any new state before the period is over.
    pub(crate) fn serves_early(&self, client: &ReclaimStatus) -> bool {
        self.early_grace
            && !client.owes_reclaim_complete()
            && client.namesake.get().is_none_or(|it| it.is_released())
    }

    /// Whether `access` has to wait for a reclaim, or for the period's end. `client` is `None` if it
    /// is not known.
    #[inline]
    pub(crate) fn holds_up(
        &self,
        client: Option<&ReclaimStatus>,
        file: FileKey,
        access: Access<'_>,
    ) -> bool {
        self.grace.is_on()
            && (!client.map_or(self.early_grace, |it| self.serves_early(it))
                || self.is_claimed(client.and_then(ReclaimStatus::claimant), file, access))
    }

    /// Refuses a reclaim that a new grant may conflict with. Call it under the file's mutex, so that
    /// no reclaim follows a new grant in that file.
    pub(crate) fn check_reclaim(
        &self,
        client: &ReclaimStatus,
        file: FileKey,
        state: HeldState,
    ) -> Result<()> {
        let is_covered = |claimant: &Claimant| {
            let claims = self.claims_near(file).lock();
            !claims.is_created(file)
                && match claimant.is_listed_exactly {
                    true => claims.cover(claimant, file, state),
                    false => claimant.details.kinds.kinds_in(file.into()).covers(state),
                }
        };
        // Read first, since the end of the period drops the claims.
        let is_covered = !self.early_grace || client.claimant().is_some_and(is_covered);
        self.grace.require_reclaiming()?;
        if self.early_grace && client.is_complete.load(Ordering::SeqCst) {
            return Err(Error::NoGrace);
        }
        is_covered.then_some(()).ok_or(Error::ReclaimBad)
    }

    /// Drops the client's claim to state that it now has in its file, where it is protected. `owner`
    /// is `None` for a delegation.
    #[inline]
    pub(crate) fn note_held(
        &self,
        client: &ReclaimStatus,
        file: FileKey,
        owner: Option<&[u8]>,
        state: HeldState,
    ) {
        if let Some(claimant) = client.claimant()
            && claimant.is_listed_exactly
            && self.grace.is_on()
        {
            let held = Held::new(file.into(), owner.map_or(0, stable_hash), state);
            self.claims_near(file).lock().drop_held(claimant, &held);
        }
    }

    /// Drops the claim to an open or delegation, or with `range` to a lock, that its client has
    /// tried to release.
    pub(crate) fn note_released(&self, stateid: StateId, file: FileKey, range: Option<Range>) {
        if self.grace.is_on() {
            let claims = &mut self.claims_near(file).lock();
            claims.drop_by_stateid(file.into(), stable_hash(&stateid.other), range);
        }
    }

    /// The users who are on record as having had `file` open on this client, through any owner or
    /// through this one.
    pub(crate) fn users(
        &self,
        client: &ReclaimStatus,
        file: FileKey,
        owner: Option<&[u8]>,
    ) -> Vec<Permitted> {
        let Some(claimant) = client.claimant() else {
            return Vec::new();
        };
        let recorded = (claimant.details.permitted.iter()).filter(|it| it.0 == file.into());
        let claims = self.claims_near(file).lock();
        let listed = claims.users(claimant, file, owner.map(stable_hash));
        recorded.map(|it| it.1).chain(listed).collect()
    }

    /// Passes on what the last planned stop lists, less the claims that have been dropped.
    pub(crate) fn each_pending(&self, mut visit: impl FnMut(&Claimant, Held)) {
        for stripe in self.claims.iter() {
            stripe.lock().each_pending(&mut visit);
        }
    }
}
