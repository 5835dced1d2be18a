//! What may yet be reclaimed in the files of one stripe. It is built once, as sorted lists, and
//! afterwards claims are only marked.

use std::collections::HashSet;
use std::ops;

use super::Claimant;
use crate::sync::{Arc, AtomicUsize, Ordering};
use crate::types::*;

/// Half a million in all, in 26 MB. A file that does not fit is treated like an older file.
const MOST_CREATED_FILES: usize = 2048;

/// How many of a client's claims have not been reclaimed.
pub(super) struct ClaimCount(AtomicUsize);

impl ClaimCount {
    pub(super) fn new(count: usize) -> Self {
        Self(AtomicUsize::new(count))
    }

    pub(super) fn is_zero(&self) -> bool {
        self.0.load(Ordering::SeqCst) == 0
    }
}

/// A piece of state that a planned stop has listed.
struct Claim {
    claimant: Arc<Claimant>,
    held: Held,
    /// The state is in its file again, where conflicts are found as at any other time.
    is_reclaimed: bool,
}

impl Claim {
    fn is_pending(&self) -> bool {
        !self.is_reclaimed && !self.claimant.is_released()
    }

    fn is_of(&self, claimant: &Claimant) -> bool {
        std::ptr::eq(&*self.claimant, claimant)
    }

    fn key(&self) -> (Inode, *const Claimant, u64) {
        let claimant = Arc::as_ptr(&self.claimant);
        (self.held.file.inode, claimant, self.held.owner)
    }

    fn range(&self) -> Range {
        match self.held.state() {
            HeldState::Lock(range, _) => range,
            HeldState::Open(_) | HeldState::Delegation(_) => Range::ALL,
        }
    }

    fn conflicts_with(&self, requester: Option<&Claimant>, access: Access) -> bool {
        let conflicts = match (self.held.state(), access) {
            (HeldState::Open(share), _) => access.conflicts_with_open(share),
            (HeldState::Lock(_, held), Access::Lock(_, wanted)) => held.excludes(wanted),
            (HeldState::Lock(..), _) => false,
            (HeldState::Delegation(kind), _) => {
                let kinds = self.claimant.conflicting_kinds(requester, access);
                kinds.contains(Holdings::delegations(kind))
            }
        };
        conflicts && self.is_pending()
    }

    /// Marks it if it is part of `reclaimed`, which its client now holds.
    fn mark_if_within(&mut self, reclaimed: &Held) {
        let is_within = match (self.held.state(), reclaimed.state()) {
            (HeldState::Open(part), HeldState::Open(whole)) => whole.contains(part),
            (HeldState::Lock(part, kind), HeldState::Lock(whole, got)) => {
                whole.first <= part.first && part.last <= whole.last && kind <= got
            }
            (HeldState::Delegation(kind), HeldState::Delegation(got)) => kind <= got,
            _ => false,
        };
        let is_same = (self.held.file, self.held.owner) == (reclaimed.file, reclaimed.owner);
        if is_within && is_same && !std::mem::replace(&mut self.is_reclaimed, true) {
            let count = self.claimant.unreclaimed.as_ref();
            count.map(|it| it.0.fetch_sub(1, Ordering::SeqCst));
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
    &list[places(list, claimant as *const _, |it| it.key().1)]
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
    /// By file and first byte, each with the highest last byte of its file's locks up to it.
    locks: Vec<(Claim, u64)>,
}

impl Claims {
    pub(super) fn add_recorded(&mut self, claimant: Arc<Claimant>, file: FileHash, kind: Holdings) {
        self.recorded.push((file, kind, claimant));
    }

    pub(super) fn add_held(&mut self, claimant: Arc<Claimant>, held: Held) {
        let claim = Claim {
            claimant,
            held,
            is_reclaimed: false,
        };
        match claim.held.state() {
            HeldState::Open(share) if share.deny == Modes::NONE => self.plain.push(claim),
            HeldState::Open(_) | HeldState::Delegation(_) => self.exclusive.push(claim),
            HeldState::Lock(range, _) => self.locks.push((claim, range.last)),
        }
    }

    /// Call it once everything has been added.
    pub(super) fn sort(&mut self) {
        self.recorded.sort_unstable_by_key(|it| it.0);
        self.plain.sort_unstable_by_key(Claim::key);
        self.exclusive.sort_unstable_by_key(Claim::key);
        (self.locks).sort_unstable_by_key(|(it, _)| (it.held.file.inode, it.range()));
        for file in (self.locks).chunk_by_mut(|a, b| a.0.held.file.inode == b.0.held.file.inode) {
            let mut highest = 0;
            for (_, last) in file {
                highest = highest.max(*last);
                *last = highest;
            }
        }
    }

    pub(super) fn note_created(&mut self, file: FileKey) {
        if self.created.len() < MOST_CREATED_FILES {
            self.created.insert(file);
        }
    }

    pub(super) fn is_created(&self, file: FileKey) -> bool {
        self.created.contains(&file)
    }

    /// The places of the locks that overlap `range`, and perhaps of some that end before it.
    fn locks_near(&self, inode: Inode, range: Range) -> ops::Range<usize> {
        let place = |(it, last): &(Claim, u64)| (it.held.file.inode, it.range().first, *last);
        let is_before = |it: &_| (place(it).0, place(it).2) < (inode, range.first);
        let is_reached = |it: &_| (place(it).0, place(it).1) <= (inode, range.last);
        let start = self.locks.partition_point(is_before);
        start..self.locks.partition_point(is_reached).max(start)
    }

    fn locks_over(&self, inode: Inode, range: Range) -> impl Iterator<Item = &Claim> {
        let near = self.locks[self.locks_near(inode, range)].iter();
        (near.map(|(it, _)| it)).filter(move |it| it.range().overlaps(range))
    }

    pub(super) fn conflict_with(
        &self,
        requester: Option<&Claimant>,
        file: FileKey,
        access: Access,
    ) -> bool {
        let (inode, conflicts) = (file.into(), |it: &Claim| {
            it.conflicts_with(requester, access)
        });
        let recorded = &self.recorded[places(&self.recorded, file.into(), |it| it.0)];
        recorded.iter().any(|(_, kind, claimant)| {
            !claimant.is_released()
                && (claimant.conflicting_kinds(requester, access)).contains(*kind)
        }) || in_file(&self.exclusive, inode).iter().any(conflicts)
            || match access {
                Access::Lock(range, _) => self.locks_over(inode, range).any(conflicts),
                _ if !access.conflicts_with_plain_opens() => false,
                _ => in_file(&self.plain, inode).iter().any(conflicts),
            }
    }

    /// Whether `state` is part of what the planned stop lists for the client. An open that denies
    /// nothing always counts, since its client may have missed the reply to its CLOSE.
    pub(super) fn cover(&self, claimant: &Claimant, file: FileKey, state: HeldState) -> bool {
        let (mut delegations, mut denied) = (Holdings::NONE, Modes::NONE);
        for claim in of_client(&self.exclusive, file.into(), claimant) {
            match claim.held.state() {
                HeldState::Open(share) => denied = denied | share.deny,
                HeldState::Delegation(kind) => delegations |= Holdings::delegations(kind),
                HeldState::Lock(..) => {}
            }
        }
        delegations.covers(state)
            || match state {
                HeldState::Open(share) => denied.contains(share.deny),
                HeldState::Lock(range, kind) => self.cover_lock(claimant, file, range, kind),
                HeldState::Delegation(_) => false,
            }
    }

    fn cover_lock(&self, claimant: &Claimant, file: FileKey, range: Range, kind: LockKind) -> bool {
        let mut rest = range;
        for claim in (self.locks_over(file.into(), range)).filter(|it| it.is_of(claimant)) {
            if let HeldState::Lock(part, held) = claim.held.state()
                && kind <= held
                && (part.first..=part.last).contains(&rest.first)
            {
                let Some(after) = rest.after(part) else {
                    return true;
                };
                rest = after;
            }
        }
        false
    }

    /// The access that `user` had to the file through the client's delegation, or through the open
    /// of the owner with this hash. An owner's name can change, so others count if it has none.
    pub(super) fn permitted(
        &self,
        claimant: &Claimant,
        file: FileKey,
        owner: u64,
        user: u32,
    ) -> Modes {
        let access_in = |claims: &[Claim]| {
            let here = claims.iter().filter(|it| it.held.file == file.into());
            Permitted::access_of(user, here.flat_map(|it| &it.held.users))
        };
        let opens = of_client(&self.plain, file.into(), claimant);
        let own = &opens[places(opens, owner, |it| it.held.owner)];
        access_in(if own.is_empty() { opens } else { own })
            | access_in(of_client(&self.exclusive, file.into(), claimant))
    }

    /// Notes that the client holds `reclaimed` again.
    pub(super) fn mark(&mut self, claimant: &Claimant, reclaimed: &Held) {
        let inode = reclaimed.file.inode;
        if let HeldState::Lock(range, _) = reclaimed.state() {
            let near = self.locks_near(inode, range);
            for (claim, _) in (self.locks[near].iter_mut()).filter(|it| it.0.is_of(claimant)) {
                claim.mark_if_within(reclaimed);
            }
            return;
        }
        for list in [&mut self.plain, &mut self.exclusive] {
            let own = places(list, (inode, claimant as _, reclaimed.owner), Claim::key);
            (list[own].iter_mut()).for_each(|it| it.mark_if_within(reclaimed));
        }
    }

    /// What the planned stop lists, and has been neither reclaimed nor given up.
    pub(super) fn pending(&self) -> impl Iterator<Item = (&Claimant, &Held)> {
        let locks = self.locks.iter().map(|(it, _)| it);
        let all = self.plain.iter().chain(&self.exclusive).chain(locks);
        (all.filter(|it| it.is_pending())).map(|it| (&*it.claimant, &it.held))
    }
}
