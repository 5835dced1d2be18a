//! The table's opens.

use super::*;

impl<H: Host> StateidTable<H> {
    /// The open that `stateid` names, whatever its seqid.
    pub(crate) fn open(&self, stateid: StateId) -> Result<Arc<Open<H>>> {
        let (serial, entries) = (self.serial_of(stateid)?, self.lock());
        let open = entries.open(serial).cloned();
        open.ok_or_else(|| entries.error_for_missing(serial))
    }

    pub(crate) fn opens(&self) -> impl Iterator<Item = Arc<Open<H>>> {
        self.visit(|it| &it.stateids, Entry::as_open)
    }

    #[inline]
    pub(crate) fn open_key<'a>(&self, owner: &'a [u8], file: FileKey) -> OpenKey<'a> {
        let hash = self.hasher.hash_one((owner, file)) as u32;
        OpenKey { owner, file, hash }
    }

    /// Finds an owner's open of a file, or adds one under the same hold of the mutex. For a new
    /// open, `admit` gets the number of opens, and says whether this one was promised.
    pub(crate) fn find_or_add_open(
        &self,
        key: OpenKey<'_>,
        owner: Option<&Arc<Owner<H>>>,
        file: &mut FileUse<'_, H>,
        admit: impl FnOnce(usize) -> Result<bool>,
    ) -> Result<FoundOpen<H>> {
        let mut entries = self.lock();
        if let Some(open) = entries.find_open(key) {
            return Ok(FoundOpen::Existing(open.clone()));
        }
        let was_promised = admit(entries.opens.len() + entries.promised_opens)?;
        entries.promised_opens -= usize::from(was_promised);
        let serial = entries.new_serial();
        let open = AsyncGuard::new(Open::new(serial, key, owner, file.hand_over()));
        entries.opens.insert(key.hash, serial);
        entries.stateids.insert(serial, Entry::Open(open.clone()));
        Ok(FoundOpen::New(open))
    }

    /// Counts an open that does not exist yet, if `check_limit` passes the number of opens.
    pub(crate) fn promise_open(&self, check_limit: impl FnOnce(usize) -> Result<()>) -> Result<()> {
        let mut entries = self.lock();
        check_limit(entries.opens.len() + entries.promised_opens)?;
        entries.promised_opens += 1;
        Ok(())
    }

    pub(crate) fn cancel_promised_open(&self) {
        self.lock().promised_opens -= 1;
    }

    /// Takes an open out of the table, its owner and its file. A second call does nothing.
    pub(crate) fn remove_open(&self, open: &Arc<Open<H>>, end: OpenEnd) {
        let mut entries = self.lock();
        let Some(share) = open.mark_closed() else {
            return;
        };
        self.count_deny_modes(share, Share::default());
        entries.opens.remove(open.hash, open.serial);
        let (stateids, owner) = (&mut entries.stateids, open.owner.as_ref());
        match owner.filter(|_| end == OpenEnd::Close) {
            Some(it) => stateids.insert(open.serial, Entry::Closed(it.clone())),
            None => drop(stateids.remove(open.serial)),
        }
        if let Some(earlier) = owner.and_then(|it| it.remove_open(open.serial, end)) {
            stateids.remove(earlier);
        }
        drop(entries);
        self.files.remove_open(&open.file, self.client, share);
    }

    pub(crate) fn forget_closed(&self, serial: Serial) {
        self.lock().stateids.remove(serial);
    }

    pub(crate) fn has_deny_modes(&self) -> bool {
        self.deny_modes.load(Ordering::Relaxed) > 0
    }

    pub(in crate::stateid) fn count_deny_modes(&self, before: Share, after: Share) {
        match (before.deny != Modes::NONE, after.deny != Modes::NONE) {
            (false, true) => self.deny_modes.fetch_add(1, Ordering::Relaxed),
            (true, false) => self.deny_modes.fetch_sub(1, Ordering::Relaxed),
            _ => return,
        };
    }
}
