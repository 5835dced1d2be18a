//! SETATTR, REMOVE, RENAME and LINK, which change a file without an open and so recall delegations.

use super::*;
use crate::file::{FileAccess, FileUse};

/// Keeps a file from being delegated.
pub(super) struct ChangeGuard<'a, H: Host>(FileUse<'a, H>);

impl<H: Host> Drop for ChangeGuard<'_, H> {
    fn drop(&mut self) {
        self.0.end_change();
    }
}

impl<H: Host> StateManager<H> {
    /// Before a SETATTR, a LINK or a change of extended attributes: recalls other clients' delegations
    /// of a regular file. In 4.0 only a SETATTR's `stateid` tells which client is asking.
    ///
    /// Call it too before any change of a directory: of its entries, its attributes or its name.
    ///
    /// # Errors
    /// [`Error::Delay`] until they are returned. It never waits.
    pub fn begin_attribute_change<'a>(
        &self,
        requester: impl Into<Requester<'a, H>>,
        file: FileKey,
        stateid: Option<StateId>,
    ) -> Result<IoPermit<'_, H>> {
        let requester = requester.into();
        let now = requester.now();
        let client = (requester.client_id()).or_else(|| self.holder_of(stateid?, file, now));
        let access = FileAccess::new(client, LockKind::Write, Share::default(), now);
        self.begin_access(file, access)
    }

    /// The same before a REMOVE or a RENAME, of a regular file or over it.
    ///
    /// # Errors
    /// Also [`Error::Grace`], since an open of the file may yet be reclaimed. With
    /// [`early_grace`](Config::early_grace) only a deny mode or a delegation counts, and a file that
    /// is removed has to stay usable while it [may be reclaimed](Self::may_be_reclaimed).
    pub fn begin_name_change<'a>(
        &self,
        requester: impl Into<Requester<'a, H>>,
        file: FileKey,
    ) -> Result<IoPermit<'_, H>> {
        let requester = requester.into();
        let client = requester.client().map(Arc::as_ref);
        self.check_grace(client, file, Access::Write, requester.now())?;
        self.begin_attribute_change(requester, file, None)
    }

    fn holder_of(&self, stateid: StateId, file: FileKey, now: Time) -> Option<ClientId> {
        let client = self.clients.pin_holder(stateid, now).ok()?;
        client
            .stateids
            .get_in(stateid, file)
            .ok()
            .map(|_| client.id)
    }

    /// Begins a use of a file without an open. Fails with `Locked` if an open denies that use.
    pub(super) fn begin_access(
        &self,
        file: FileKey,
        access: FileAccess,
    ) -> Result<IoPermit<'_, H>> {
        let file = self.files.join(file);
        match self.resolve_conflicts(access.now, |it| file.try_begin_change(access, it)) {
            Err(Error::ShareDenied) => Err(Error::Locked),
            outcome => outcome.map(|()| IoPermit::without_open(ChangeGuard(file))),
        }
    }
}
