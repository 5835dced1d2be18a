//! A copy, made in order and a chunk at a time.

use nfs4_export::{CopyEnd, CopyProgress, Error, Exports, MayWait, Node, Result, Wait};
use nfs4_wire::{Stability, WriteResponse};

pub(crate) struct Transfer {
    progress: CopyProgress,
    last_chunk_bytes: u64,
    /// The write verifier from before the first chunk. A later one could hide the loss of that
    /// chunk.
    verifier: [u8; 8],
}

impl Transfer {
    pub(crate) fn new(exports: &Exports, length: u64) -> Self {
        Self {
            progress: CopyProgress::new(length),
            last_chunk_bytes: 0,
            verifier: exports.write_verifier(),
        }
    }

    pub(crate) fn progress(&self) -> &CopyProgress {
        &self.progress
    }

    /// The data of the last chunk. A hole counts as a little.
    pub(crate) fn last_chunk_bytes(&self) -> u64 {
        self.last_chunk_bytes
    }

    pub(crate) fn copy_chunk(
        &mut self,
        exports: &Exports,
        source: &CopyEnd,
        target: &CopyEnd,
        may_wait: MayWait,
    ) -> Result<()> {
        let (copied, cost) = (self.progress.copied(), self.progress.cost());
        exports.copy(source, target, &mut self.progress, may_wait)?;
        self.last_chunk_bytes = (self.progress.copied() - copied).min(self.progress.cost() - cost);
        Ok(())
    }

    /// Puts all that has been copied on disk.
    pub(super) async fn flush(&self, exports: &Exports, to: &Node, wait: Wait) -> Result<()> {
        exports.commit(to, wait)?.await?;
        // The kernel reports a writeback error once, so an earlier sync may have consumed it.
        let is_intact = exports.write_verifier() == self.verifier;
        if is_intact { Ok(()) } else { Err(Error::Io) }
    }

    pub(crate) fn response(&self, committed: Stability) -> WriteResponse {
        WriteResponse {
            callback_id: None,
            count: self.progress.copied(),
            committed,
            verifier: self.verifier,
        }
    }
}
