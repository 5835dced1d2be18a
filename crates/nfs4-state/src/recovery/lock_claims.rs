//! The byte-range locks that a planned stop lists, in the files of one stripe.

use std::collections::BTreeMap;
use std::iter;

use super::Claimant;
use crate::lock::RangeTable;
use crate::sync::Arc;
use crate::types::*;

/// A file, a claimant's number, and a kind of lock.
type Holder = (Inode, ClientId, LockKind);

#[derive(Default)]
pub(super) struct LockClaims {
    /// The bytes that each client may reclaim with each kind of lock. Sorted and merged.
    listed: Vec<(Holder, Range)>,
    /// The locks that have been neither reclaimed nor given up.
    pending: BTreeMap<StoredFile, RangeTable>,
    claimants: BTreeMap<ClientId, Arc<Claimant>>,
    /// By [`Held::stateid`].
    owners: BTreeMap<(StoredFile, u64), LockOwner>,
}

fn lock_owner(claimant: Option<&Claimant>, hash: u64) -> LockOwner {
    LockOwner {
        client: claimant.map_or(ClientId(u64::MAX), |it| it.number),
        name: hash.to_be_bytes().into(),
    }
}

impl LockClaims {
    pub(super) fn add(
        &mut self,
        claimant: Arc<Claimant>,
        held: &Held,
        range: Range,
        kind: LockKind,
    ) {
        for covered in [LockKind::Read, LockKind::Write]
            .into_iter()
            .filter(|&it| it <= kind)
        {
            (self.listed).push(((held.file.inode, claimant.number, covered), range));
        }
        let owner = lock_owner(Some(&claimant), held.owner);
        let table = self.pending.entry(held.file).or_default();
        let before = table.len();
        table.lock(&owner, range, kind);
        claimant.count_claims(before, table.len());
        if held.stateid != 0 {
            self.owners.insert((held.file, held.stateid), owner);
        }
        self.claimants.insert(claimant.number, claimant);
    }

    /// Call it once everything has been added.
    pub(super) fn sort(&mut self) {
        self.listed.sort_unstable();
        self.listed.dedup_by(|(holder, next), (earlier, range)| {
            let touches = holder == earlier && next.first <= range.last.saturating_add(1);
            if touches {
                range.last = range.last.max(next.last);
            }
            touches
        });
    }

    pub(super) fn cover(
        &self,
        claimant: &Claimant,
        inode: Inode,
        range: Range,
        kind: LockKind,
    ) -> bool {
        let holder = (inode, claimant.number, kind);
        let after = (self.listed).partition_point(|it| (it.0, it.1.first) <= (holder, range.first));
        (self.listed[..after].last()).is_some_and(|it| it.0 == holder && range.last <= it.1.last)
    }

    /// `owner` is the hash of the lock owner's name, whose own claims are no conflict.
    pub(super) fn conflict_with(
        &mut self,
        (requester, owner): (Option<&Claimant>, u64),
        inode: Inode,
        range: Range,
        kind: LockKind,
    ) -> bool {
        for (_, table) in self.pending.range_mut(StoredFile::all_with(inode)) {
            let own = lock_owner(requester, owner);
            while let Some(other) = table.conflict(&own, range, kind).and_then(|it| it.owner) {
                if !self.claimants[&other.client].is_released() {
                    return true;
                }
                table.unlock(&other, Range::ALL);
            }
        }
        false
    }

    /// Drops the claim of the owner with this hash to `range`.
    pub(super) fn drop_own(
        &mut self,
        claimant: &Claimant,
        owner: u64,
        file: StoredFile,
        range: Range,
    ) {
        self.unlock(&lock_owner(Some(claimant), owner), file, range);
    }

    /// The same, by the hash of the owner's old stateid.
    pub(super) fn drop_by_stateid(&mut self, stateid: u64, file: StoredFile, range: Range) {
        if let Some(owner) = self.owners.get(&(file, stateid)).cloned() {
            self.unlock(&owner, file, range);
        }
    }

    fn unlock(&mut self, owner: &LockOwner, file: StoredFile, range: Range) {
        if let Some(table) = self.pending.get_mut(&file)
            && let Some(claimant) = self.claimants.get(&owner.client)
        {
            let before = table.len();
            table.unlock(owner, range);
            claimant.count_claims(before, table.len());
        }
    }

    pub(super) fn each_pending(&self, visit: &mut impl FnMut(&Claimant, Held)) {
        let by_owner = (self.owners.iter()).map(|(&(file, stateid), it)| ((file, it), stateid));
        let stateids: BTreeMap<_, _> = by_owner.collect();
        for (&file, table) in &self.pending {
            let batches =
                iter::successors(Some(table.batch((0, 0))), |it| Some(table.batch(it.1?)));
            for lock in batches.flat_map(|it| it.0) {
                let owner =
                    u64::from_be_bytes((*lock.owner.name).try_into().expect("it is a hash"));
                let mut held = Held::new(file, owner, HeldState::Lock(lock.range, lock.kind));
                held.stateid = stateids.get(&(file, &lock.owner)).copied().unwrap_or(0);
                visit(&self.claimants[&lock.owner.client], held);
            }
        }
    }
}
