//! Choosing the shard of a new stateid, and its serial there.
//!
//! Each slot has a cursor, which stays on one shard for as long as that has no other open. So slots
//! that open and close files keep to different shards, files that stay open together are spread for
//! the sake of their I/O, and a client has about as many shards as it has had slots or opens at once.

use super::*;

/// The bits of a serial that count within its shard.
const COUNT_BITS: u32 = 26;
const COUNT_MASK: Serial = (1 << COUNT_BITS) - 1;
/// Each time a shard has issued this many serials, all cursors move on by one. A busy client so
/// uses the serials of every shard before any comes again.
const ROTATE_AFTER: u64 = 1 << 20;

#[inline]
pub(crate) fn shard_of_serial(serial: Serial) -> usize {
    (serial >> COUNT_BITS) as usize
}

#[inline]
pub(crate) fn shard_of_owner(hasher: &FixedState, name: &[u8]) -> usize {
    // The shard's own index uses the lower half of the hash.
    (hasher.hash_one(name) >> 32) as usize % SHARDS
}

/// The shard for the next open of a slot, or of some 4.0 owners.
pub(crate) struct ShardCursor {
    start: usize,
    offset: AtomicUsize,
}

impl ShardCursor {
    pub(crate) fn new(start: usize) -> Self {
        let offset = AtomicUsize::new(0);
        Self { start, offset }
    }

    pub(crate) fn start(&self) -> usize {
        self.start
    }
}

impl<H: Host> StateidTable<H> {
    #[inline]
    pub(crate) fn shard_for_open(&self, cursor: &ShardCursor) -> usize {
        let mut offset = cursor.offset.load(Ordering::Relaxed);
        let start = cursor.start + self.rotation();
        let current = self.shards.get((start + offset) % SHARDS);
        if current.is_some_and(|it| it.tally.get(Counted::Opens) > 0) {
            offset = self.next_offset(offset);
            cursor.offset.store(offset, Ordering::Relaxed);
        }
        (start + offset) % SHARDS
    }

    fn rotation(&self) -> usize {
        self.rotation.load(Ordering::Relaxed) % SHARDS
    }

    fn next_offset(&self, offset: usize) -> usize {
        let width = self.width.load(Ordering::Relaxed);
        if offset + 1 < width {
            return offset + 1;
        }
        if width == SHARDS || self.total(Counted::Opens) < width {
            return 0;
        }
        self.width.fetch_max(2 * width, Ordering::Relaxed);
        offset + 1
    }

    /// Delegations go round as many shards as there are of them.
    pub(super) fn shard_for_delegation(&self) -> usize {
        let width = (self.delegation_count() + 1).next_power_of_two();
        let offset = self.written.delegations.grants() as usize % width.min(SHARDS);
        (self.rotation() + offset) % SHARDS
    }

    /// A serial number that is free, and that makes no special stateid.
    #[inline]
    pub(super) fn new_serial(&self, shard: usize, entries: &mut Entries<H>) -> Serial {
        loop {
            entries.issued += 1;
            if entries.issued.is_multiple_of(ROTATE_AFTER) {
                self.rotation.fetch_add(1, Ordering::Relaxed);
            }
            let count = entries.issued as Serial & COUNT_MASK;
            let serial = (shard as Serial) << COUNT_BITS | count;
            if entries.issued < COUNT_MASK.into()
                || !(matches!(count, 0 | COUNT_MASK) || self.is_taken(serial, entries))
            {
                return serial;
            }
        }
    }

    /// Only a shard whose count has wrapped can come to a serial again.
    #[inline(never)]
    fn is_taken(&self, serial: Serial, entries: &Entries<H>) -> bool {
        let is_revoked =
            |it: &Revoked| it.delegations.contains_key(&serial) || it.by_admin.contains(serial);
        entries.stateids.contains(serial)
            || entries.delegations.contains(serial)
            || self.is_revoked(is_revoked)
    }
}

#[cfg(all(test, not(feature = "internal-shuttle")))]
mod tests {
    use super::*;

    struct Server;

    impl Host for Server {
        type File = ();
        type Reply = ();
        type Channel = ();
        type Handle = ();
        type Delegation = ();
    }

    fn table() -> StateidTable<Server> {
        let files = Arc::new(FileTable::new(FixedState::default()));
        StateidTable::new(ClientId(1), true, files, FixedState::default())
    }

    #[test]
    fn a_busy_slot_comes_to_every_shard_long_before_a_count_wraps() {
        let (table, cursor) = (table(), ShardCursor::new(0));
        for shard in (0..SHARDS).chain([0]) {
            assert_eq!(table.shard_for_open(&cursor), shard);
            assert_eq!(table.shard_for_delegation(), shard);
            let mut entries = table.lock(shard);
            entries.issued += ROTATE_AFTER - 1;
            table.new_serial(shard, &mut entries);
        }
    }

    #[test]
    fn serials_wrap_within_their_shard_and_skip_those_that_are_taken() {
        let table = table();
        let (shard, zero) = (SHARDS - 1, !COUNT_MASK);
        table.edit_admin_revoked(|all| all.insert(zero + 1, false, None));
        let owner = Owner::new(OwnerKind::Open, [].into(), 0, Time::default());
        let mut entries = table.lock(shard);
        (entries.stateids).insert(zero + 2, Entry::Closed(Arc::new(owner)));
        entries.issued = u64::from(COUNT_MASK) - 2;
        let serials = [(); 2].map(|()| table.new_serial(shard, &mut entries));
        assert_eq!(serials, [Serial::MAX - 1, zero + 3]);
    }
}
