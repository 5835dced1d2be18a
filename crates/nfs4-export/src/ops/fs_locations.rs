//! Where a file is: behind a referral, and at which path.

use super::*;
use crate::policy::FsPresence;
use std::path::PathBuf;

impl Exports {
    /// Settles [`FsPresence::Unknown`]. After `Searching`, ask again.
    pub fn presence_of(&self, peer: &Peer, file: &Node, wait: Wait) -> Result<FsPresence> {
        if file.is_virtual() || file.is_clear_of_referrals(self.table.snapshot().generation()) {
            return Ok(FsPresence::Present);
        }
        let Wait::Allowed(may_wait) = wait else {
            return Err(Error::WouldBlock);
        };
        let table = self.table.snapshot_arc();
        // The kernel tells only one of a file's names, and the file may be in use under another.
        let has_other_names =
            file.file_type() != FileType::Directory && file.status()?.stx_nlink > 1;
        let path = match (!has_other_names).then(|| self.path_of(file.handle(), may_wait)) {
            // A file that a search of the export does not find is under no referral.
            None | Some(Err(Error::Stale)) => None,
            Some(path) => Some(path?),
        };
        let Some(path) = path.filter(|it| table.has_referral_over(it)) else {
            file.note_clear_of_referrals(table.generation());
            return Ok(FsPresence::Present);
        };
        Ok(table.presence_at(&path, peer))
    }

    /// Where the file system of a handle that is present starts, as `peer` sees the path.
    pub fn file_system_root(
        &self,
        peer: &Peer,
        handle: &Handle,
        may_wait: MayWait,
    ) -> Result<PathBuf> {
        may_wait.check();
        if handle.kind() != HandleKind::File {
            return Ok("/".into());
        }
        let path = self.subtrees.subtree_of(handle, may_wait.into())?.path()?;
        Ok(self.table.snapshot().as_seen_by(peer, &path))
    }

    /// The path of a handle's file, for people to read. After `Searching`, ask again.
    pub fn path_of(&self, handle: &Handle, may_wait: MayWait) -> Result<PathBuf> {
        may_wait.check();
        let subtree = self.subtrees.subtree_of(handle, may_wait.into())?;
        let path = subtree.path_of(self.resolve(handle, may_wait.into())?.fd())?;
        // The kernel may not know the name of a file that was opened by handle.
        if path.parent().is_some() || *handle == subtree.root {
            return Ok(path);
        }
        Ok(subtree.path_of(self.resolver.locate(&subtree, handle)?.fd.as_fd())?)
    }
}
