//! Using a file without an open, which delegations must not miss.

use crate::file::FileUse;
use crate::recovery::Access;
use crate::{ClientId, Error, FileKey, Host, LockKind, Result, Share, StateManager, Time};

/// What is about to happen to a regular file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change {
    /// SETATTR, LINK or a change of extended attributes.
    Attributes,
    /// REMOVE or RENAME, of the file or over it.
    Name,
}

/// Keeps a file from being delegated. Hold it until the system call has returned.
#[must_use]
pub struct Changing<'a, H: Host>(FileUse<'a, H>);

impl<H: Host> Changing<'_, H> {
    /// The file's attachment.
    pub fn file(&self) -> &H::File {
        self.0.attachment()
    }
}

impl<H: Host> Drop for Changing<'_, H> {
    fn drop(&mut self) {
        self.0.state.lock().changes -= 1;
    }
}

impl<H: Host> StateManager<H> {
    /// Clears the way for a change, by recalling other clients' delegations. `client` is who
    /// asks, where that is known. It never waits.
    ///
    /// # Errors
    /// [`Error::Delay`] until they are returned, or [`Error::Grace`] for a change of name, since
    /// an open of the file may yet be reclaimed. With [`early_grace`](crate::Config::early_grace)
    /// only a deny mode or a delegation counts, and a file that is removed has to stay usable while
    /// it [may be reclaimed](Self::may_be_reclaimed).
    pub fn begin_change(
        &self,
        client: Option<ClientId>,
        file: FileKey,
        change: Change,
        now: Time,
    ) -> Result<Changing<'_, H>> {
        if change == Change::Name && self.in_grace() {
            let client = client.and_then(|id| self.clients.get(&id));
            self.check_grace(client.as_deref(), file, Access::Write, now)?;
        }
        self.begin_use(client, file, LockKind::Write, Share::default(), now)
    }

    /// Fails with `Locked` if an open denies `share`.
    pub(crate) fn begin_use(
        &self,
        client: Option<ClientId>,
        file: FileKey,
        usage: LockKind,
        share: Share,
        now: Time,
    ) -> Result<Changing<'_, H>> {
        let file = self.files.join(file);
        self.resolve_conflicts(&file, client, usage, share, now)
            .map_err(|error| match error {
                Error::ShareDenied => Error::Locked,
                other => other,
            })?
            .changes += 1;
        Ok(Changing(file))
    }
}
