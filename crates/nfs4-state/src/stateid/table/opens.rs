//! The table's opens.

use super::*;

impl<H: Host> StateidTable<H> {
    /// The open that `stateid` names, whatever its seqid.
    pub(crate) fn open(&self, stateid: StateId) -> Result<Arc<Open<H>>> {
        let serial = self.serial_of(stateid)?;
        (self.open_by_serial(serial)).ok_or_else(|| self.error_for_missing(serial))
    }

    pub(crate) fn open_by_serial(&self, serial: Serial) -> Option<Arc<Open<H>>> {
        self.look_up(serial, |it| it.open(serial).cloned())
    }

    pub(crate) fn opens(&self) -> impl Iterator<Item = Arc<Open<H>>> {
        self.visit(|it| Some(&it.stateids), |it| it.as_open().cloned())
    }

    #[inline]
    pub(crate) fn open_key<'a>(&self, owner: &'a [u8], file: FileKey) -> OpenKey<'a> {
        let hash = self.hasher.hash_one(owner) as u32;
        OpenKey { owner, file, hash }
    }

    /// Finds an owner's open of a file, in any shard, or adds one to `shard`. For a new open,
    /// `admit` must see to it that the open is [counted](Self::count_open) there.
    pub(crate) fn find_or_add_open(
        &self,
        key: OpenKey<'_>,
        owner: Option<&Arc<Owner<H>>>,
        file: &mut FileUse<'_, H>,
        shard: usize,
        admit: impl Fn() -> Result<()>,
    ) -> Result<FoundOpen<H>> {
        // Opens that the file lists under this hash, but that are another owner's or have just ended.
        let mut others = Vec::new();
        loop {
            // Held until the open is entered, so that whoever finds it in the file finds it here.
            let mut entries = self.lock(shard);
            let new_serial = || admit().map(|()| self.new_serial(shard, &mut entries));
            match file.list_open(self.client, key.hash, &others, new_serial)? {
                Listed::New(serial) => {
                    let open = AsyncGuard::new(Open::new(serial, key, owner, file.hand_over()));
                    entries.stateids.insert(serial, Entry::Open(open.clone()));
                    entries.opens += 1;
                    return Ok(FoundOpen::New(open));
                }
                Listed::Already(serial) => {
                    drop(entries);
                    match self.open_by_serial(serial).filter(|it| it.has_key(key)) {
                        Some(open) => return Ok(FoundOpen::Existing(open)),
                        None => others.push(serial),
                    }
                }
            }
        }
    }

    /// Counts an open that does not exist yet, if `check_limit` passes the number of other opens.
    pub(crate) fn count_open(
        &self,
        shard: usize,
        check_limit: impl Fn(usize) -> Result<()>,
    ) -> Result<()> {
        self.count_within_limit(shard, Counted::Opens, check_limit)
    }

    /// For an open that was counted, and then not added.
    pub(crate) fn uncount_open(&self, shard: usize) {
        self.count(shard, Counted::Opens, -1);
    }

    /// Takes an open out of the table, its owner and its file. A second call does nothing.
    pub(crate) fn remove_open(&self, open: &Arc<Open<H>>, end: OpenEnd) {
        let (shard, owner) = (shard_of_serial(open.serial), open.owner.as_ref());
        let mut entries = self.lock(shard);
        let Some(share) = open.mark_closed() else {
            return;
        };
        self.count_deny_modes(open.serial, share, Share::default());
        self.uncount_open(shard);
        entries.opens -= 1;
        entries.stateids.remove(open.serial);
        if let Some(owner) = owner.filter(|_| end == OpenEnd::Close) {
            (entries.stateids).insert(open.serial, Entry::Closed(owner.clone()));
        }
        let earlier = owner.and_then(|it| it.remove_open(open.serial, end));
        drop(entries);
        earlier.inspect(|&serial| self.forget_closed(serial));
        let listed = (self.client, open.hash, open.serial);
        self.files.remove_open(&open.file, listed, share);
    }

    pub(crate) fn forget_closed(&self, serial: Serial) {
        self.lock(shard_of_serial(serial)).stateids.remove(serial);
    }

    pub(crate) fn has_deny_modes(&self) -> bool {
        self.total(Counted::DenyModes) > 0
    }

    #[inline]
    pub(in crate::stateid) fn count_deny_modes(&self, open: Serial, before: Share, after: Share) {
        let added =
            isize::from(after.deny != Modes::NONE) - isize::from(before.deny != Modes::NONE);
        if added != 0 {
            self.count(shard_of_serial(open), Counted::DenyModes, added);
        }
    }
}
