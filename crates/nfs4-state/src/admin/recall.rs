//! Recalling delegations because an administrator asks, and not for a conflict.

use super::Clients;
use crate::file::FileRef;
use crate::types::{Host, Time};

impl<H: Host> Clients<'_, H> {
    /// The files that are delegated or have a delegation on offer, in no particular order.
    pub fn delegated_files(self) -> Vec<FileRef<H>> {
        let files = self.0.files.values().into_iter();
        files.filter(|it| it.is_delegated()).map(FileRef).collect()
    }

    /// Recalls a file's delegations, and withdraws its offers. Unlike a conflict, this expires no
    /// client, and costs none its later delegations.
    pub fn recall_delegations(self, file: &FileRef<H>, now: Time) {
        (file.0).recall_without_conflict(&self.0.delegations.recalls, now);
    }
}
