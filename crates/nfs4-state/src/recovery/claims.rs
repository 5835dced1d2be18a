//! What may yet be reclaimed in the files of one stripe. It is built once, as sorted lists, and
//! afterwards claims are only dropped.

use std::collections::HashSet;
use std::ops;

use super::Claimant;
use super::lock_claims::LockClaims;
use crate::sync::Arc;
use crate::types::*;

/// Half a million in all, in 26 MB. A file that does not fit is treated like an older file.
const MOST_CREATED_FILES: usize = 2048;

/// An open or a delegation that a planned stop lists.
struct Claim {
    claimant: Arc<Claimant>,
    held: Held,
    /// The state is in its file again, where conflicts are found as at any other time. Or the client
    /// has given it up.
    is_dropped: bool,
    /// Others may since have been granted what it forbids, so it covers no reclaim.
    is_given_up: bool,
}

impl Claim {
    fn key(&self) -> (Inode, ClientId, u64) {
        (self.held.file.inode, self.claimant.number, self.held.owner)
    }

    fn conflicts_with(&self, requester: Option<&Claimant>, access: Access<'_>) -> bool {
        let conflicts = match self.held.state() {
            HeldState::Open(share) => access.conflicts_with_open(share) && !self.survives(access),
            // Its client caches no name under it, as in the run in which it was back.
            _ if self.held.is_stale_delegation() && matches!(access, Access::Name) => false,
            HeldState::Delegation(kind) => {
                let kinds = self.claimant.conflicting_kinds(requester, access);
                kinds.contains(Holdings::delegations(kind))
            }
            HeldState::Lock(..) => false,
        };
        conflicts && !self.is_dropped && !self.claimant.is_released()
    }

    /// Whether all the users of this open can reclaim it after a change of rights. A 4.0 SETATTR does
    /// not tell its client of the restart, so it would wait for its own open until the next RENEW.
    fn survives(&self, access: Access<'_>) -> bool {
        let users = &self.held.users;
        matches!(access, Access::Rights(can_always_reclaim)
            if !users.is_empty() && users.iter().all(|it| can_always_reclaim(it.user)))
    }

    fn is_part_of(&self, whole: &Held) -> bool {
        self.held.file == whole.file
            && match (self.held.state(), whole.state()) {
                (HeldState::Open(part), HeldState::Open(whole)) => whole.contains(part),
                (HeldState::Delegation(part), HeldState::Delegation(whole)) => part <= whole,
                _ => false,
            }
    }

    fn drop_once(&mut self) {
        if !std::mem::replace(&mut self.is_dropped, true) {
            self.claimant.count_claims(1, 0);
        }
    }
}

/// The places of the entries that have `key`, in a list that is sorted by it.
fn places<T, K: Ord>(list: &[T], key: K, key_of: impl Fn(&T) -> K) -> ops::Range<usize> {
    let start = list.partition_point(|it| key_of(it) < key);
    start..start + list[start..].partition_point(|it| key_of(it) == key)
}

fn in_file(list: &[Claim], inode: Inode) -> &[Claim] {
    &list[places(list, inode, |it| it.key().0)]
}

fn of_client<'a>(list: &'a [Claim], inode: Inode, claimant: &Claimant) -> &'a [Claim] {
    let list = in_file(list, inode);
    &list[places(list, claimant.number, |it| it.key().1)]
}

#[derive(Default)]
pub(super) struct Claims {
    /// The files that were made during the grace period, which no reclaim can name.
    created: HashSet<FileKey>,
    /// From the client records, by file.
    recorded: Vec<(FileHash, Holdings, Arc<Claimant>)>,
    /// Opens that deny nothing, by [`Claim::key`]. Few requests have to look at them.
    plain: Vec<Claim>,
    /// Other opens and delegations, in the same order.
    exclusive: Vec<Claim>,
    locks: LockClaims,
}

impl Claims {
    pub(super) fn add_recorded(&mut self, claimant: Arc<Claimant>, file: FileHash, kind: Holdings) {
        self.recorded.push((file, kind, claimant));
    }

    pub(super) fn add_held(&mut self, claimant: Arc<Claimant>, held: Held) {
        let list = match held.state() {
            HeldState::Open(share) if share.deny == Modes::NONE => &mut self.plain,
            HeldState::Open(_) | HeldState::Delegation(_) => &mut self.exclusive,
            HeldState::Lock(range, kind) => return self.locks.add(claimant, &held, range, kind),
        };
        claimant.count_claims(0, 1);
        list.push(Claim {
            claimant,
            held,
            is_dropped: false,
            is_given_up: false,
        });
    }

    /// Call it once everything has been added.
    pub(super) fn sort(&mut self) {
        self.recorded.sort_unstable_by_key(|it| it.0);
        self.plain.sort_unstable_by_key(Claim::key);
        self.exclusive.sort_unstable_by_key(Claim::key);
        self.locks.sort();
    }

    pub(super) fn note_created(&mut self, file: FileKey) {
        if self.created.len() < MOST_CREATED_FILES {
            self.created.insert(file);
        }
    }

    pub(super) fn is_created(&self, file: FileKey) -> bool {
        self.created.contains(&file)
    }

    pub(super) fn conflict_with(
        &mut self,
        requester: Option<&Claimant>,
        file: FileKey,
        access: Access<'_>,
    ) -> bool {
        let recorded = &self.recorded[places(&self.recorded, file.into(), |it| it.0)];
        let is_recorded = recorded.iter().any(|(_, kind, it)| {
            !it.is_released() && it.conflicting_kinds(requester, access).contains(*kind)
        });
        let inode = Inode::from(file);
        let is_in =
            |list| (in_file(list, inode).iter()).any(|it| it.conflicts_with(requester, access));
        is_recorded
            || is_in(&self.exclusive)
            || match access {
                Access::Lock(range, kind, owner) => {
                    (self.locks).conflict_with((requester, stable_hash(owner)), inode, range, kind)
                }
                _ => access.conflicts_with_plain_opens() && is_in(&self.plain),
            }
    }

    /// Whether `state` is part of what the planned stop lists for the client. An open that denies
    /// nothing always counts, since its client may have missed the reply to its CLOSE.
    pub(super) fn cover(&self, claimant: &Claimant, file: FileKey, state: HeldState) -> bool {
        let (mut delegations, mut denied) = (Holdings::NONE, Modes::NONE);
        let own = of_client(&self.exclusive, file.into(), claimant);
        for claim in own.iter().filter(|it| !it.is_given_up) {
            match claim.held.state() {
                HeldState::Open(share) => denied = denied | share.deny,
                HeldState::Delegation(kind) => delegations |= Holdings::delegations(kind),
                HeldState::Lock(..) => {}
            }
        }
        delegations.covers(state)
            || match state {
                HeldState::Open(share) => denied.contains(share.deny),
                HeldState::Lock(range, kind) => {
                    self.locks.cover(claimant, file.into(), range, kind)
                }
                HeldState::Delegation(_) => false,
            }
    }

    /// The users of the client's state in the file. Of its opens that deny nothing, only that of the
    /// `owner` with this hash counts, if there is one.
    pub(super) fn users(
        &self,
        claimant: &Claimant,
        file: FileKey,
        owner: Option<u64>,
    ) -> impl Iterator<Item = Permitted> {
        let opens = of_client(&self.plain, file.into(), claimant);
        let own = owner.map(|owner| &opens[places(opens, owner, |it| it.held.owner)]);
        let opens = own.filter(|it| !it.is_empty()).unwrap_or(opens);
        let all = (opens.iter()).chain(of_client(&self.exclusive, file.into(), claimant));
        let here = all.filter(move |it| it.held.file == file.into());
        here.flat_map(|it| it.held.users.iter().copied())
    }

    /// Drops the claims to `held`, which the client has again.
    pub(super) fn drop_held(&mut self, claimant: &Claimant, held: &Held) {
        if let HeldState::Lock(range, _) = held.state() {
            return self.locks.drop_own(claimant, held.owner, held.file, range);
        }
        for list in [&mut self.plain, &mut self.exclusive] {
            let own = places(
                list,
                (held.file.inode, claimant.number, held.owner),
                Claim::key,
            );
            (list[own].iter_mut().filter(|it| it.is_part_of(held))).for_each(Claim::drop_once);
        }
    }

    /// Drops the claim to the open or delegation, or with `range` to the lock, whose stateid had
    /// this hash.
    pub(super) fn drop_by_stateid(&mut self, file: StoredFile, stateid: u64, range: Option<Range>) {
        if let Some(range) = range {
            return self.locks.drop_by_stateid(stateid, file, range);
        }
        for list in [&mut self.plain, &mut self.exclusive] {
            let here = places(list, file.inode, |it| it.key().0);
            for claim in (list[here].iter_mut()).filter(|it| it.held.stateid == stateid) {
                claim.is_given_up = true;
                claim.drop_once();
            }
        }
    }

    /// Passes on what the planned stop lists, less the claims that have been dropped.
    pub(super) fn each_pending(&self, visit: &mut impl FnMut(&Claimant, Held)) {
        for claim in (self.plain.iter().chain(&self.exclusive)).filter(|it| !it.is_dropped) {
            let mut held = claim.held.clone();
            if claim.claimant.is_back_without_sessions() {
                held.mark_stale_if_delegation();
            }
            visit(&claim.claimant, held);
        }
        self.locks.each_pending(visit);
    }
}
