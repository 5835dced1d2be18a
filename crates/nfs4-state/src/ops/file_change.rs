//! SETATTR, REMOVE, RENAME and LINK, which change a file without an open and so recall delegations.

use super::*;
use crate::file::{FileAccess, FileUse};
use crate::sync::Arc;

/// What is about to happen to a regular file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FileChange {
    /// SETATTR, with its stateid. In 4.0 only that tells which client is asking.
    SetAttr(StateId),
    /// LINK, or a change of extended attributes.
    Attributes,
    /// REMOVE or RENAME, of the file or over it.
    Name,
}

/// Keeps a file from being delegated. Hold it until the system call has returned.
#[must_use]
pub struct ChangeGuard<'a, H: Host>(FileUse<'a, H>);

impl<H: Host> Drop for ChangeGuard<'_, H> {
    fn drop(&mut self) {
        self.0.end_change();
    }
}

impl<H: Host> StateManager<H> {
    /// Recalls other clients' delegations of a file that is about to change. It never waits.
    ///
    /// # Errors
    /// [`Error::Delay`] until they are returned, or [`Error::Grace`] for a change of name, since
    /// an open of the file may yet be reclaimed. With [`early_grace`](crate::Config::early_grace)
    /// only a deny mode or a delegation counts, and a file that is removed has to stay usable while
    /// it [may be reclaimed](Self::may_be_reclaimed).
    pub fn begin_file_change<'a>(
        &self,
        requester: impl Into<Requester<'a, H>>,
        file: FileKey,
        change: FileChange,
    ) -> Result<ChangeGuard<'_, H>> {
        let requester = requester.into();
        let (mut client, now) = (requester.client_id(), requester.now());
        match change {
            FileChange::SetAttr(it) => client = client.or_else(|| self.holder_of(it, file, now)),
            FileChange::Attributes => {}
            FileChange::Name => self.check_grace(
                requester.client().map(Arc::as_ref),
                file,
                Access::Write,
                now,
            )?,
        }
        let access = FileAccess::new(client, LockKind::Write, Share::default(), now);
        self.begin_access(file, access)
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
    ) -> Result<ChangeGuard<'_, H>> {
        let file = self.files.join(file);
        match self.resolve_conflicts(access.now, |it| file.try_begin_change(access, it)) {
            Err(Error::ShareDenied) => Err(Error::Locked),
            outcome => outcome.map(|()| ChangeGuard(file)),
        }
    }
}
