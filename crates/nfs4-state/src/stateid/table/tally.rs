//! Counting a client's state for its limits, without a count that every request writes.
//!
//! Each shard has exact counts. The table has their sum in whole blocks, which is seldom written and
//! gives an upper bound. Only a client whose bound reaches a limit has its shards added up.

use super::*;

const BLOCK_BITS: u32 = 5;

#[derive(Clone, Copy)]
pub(super) enum Counted {
    /// With the opens that are promised to an OPEN that creates its file.
    Opens,
    DenyModes,
    LockStateids,
    /// A shard's count can be negative, since an owner can unlock through another of its opens.
    Ranges,
    OpenOwners,
    LockOwners,
}

/// A signed number for each of [`Counted`].
#[derive(Default)]
pub(super) struct Tally([AtomicUsize; Counted::LockOwners as usize + 1]);

impl Tally {
    #[inline]
    pub(super) fn get(&self, what: Counted) -> isize {
        self.0[what as usize].load(Ordering::SeqCst).cast_signed()
    }

    /// Gives the previous value.
    #[inline]
    pub(super) fn add(&self, what: Counted, added: isize) -> isize {
        let count = &self.0[what as usize];
        (count.fetch_add(added.cast_unsigned(), Ordering::SeqCst)).cast_signed()
    }
}

impl<H: Host> StateidTable<H> {
    #[inline]
    pub(super) fn count(&self, shard: usize, what: Counted, added: isize) {
        let before = self.shards.get_or_add(shard).tally.add(what, added);
        let blocks = ((before + added) >> BLOCK_BITS) - (before >> BLOCK_BITS);
        if blocks != 0 {
            self.blocks.add(what, blocks);
        }
    }

    pub(super) fn total(&self, what: Counted) -> usize {
        let total: isize = self.shards.iter().map(|it| it.tally.get(what)).sum();
        total.max(0).cast_unsigned()
    }

    /// Fails unless `check_limit` passes the total. It must pass any number below one that it passes.
    #[inline]
    pub(super) fn check_total(
        &self,
        what: Counted,
        check_limit: impl Fn(usize) -> Result<()>,
    ) -> Result<()> {
        let blocks = self.blocks.get(what).max(0).cast_unsigned();
        check_limit((blocks + SHARDS) << BLOCK_BITS).or_else(|_| check_limit(self.total(what)))
    }

    /// Counts one more, if `check_limit` passes the number of the others. The count comes first, so
    /// two requests cannot both take the last place, though both may be refused it.
    #[inline]
    pub(super) fn count_within_limit(
        &self,
        shard: usize,
        what: Counted,
        check_limit: impl Fn(usize) -> Result<()>,
    ) -> Result<()> {
        self.count(shard, what, 1);
        let checked = self.check_total(what, |total| check_limit(total.saturating_sub(1)));
        checked.inspect_err(|_| self.count(shard, what, -1))
    }
}
