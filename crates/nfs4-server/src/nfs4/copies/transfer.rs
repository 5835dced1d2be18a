//! A copy, made in order and a chunk at a time.

use nfs4_export::{CopyEnd, CopyProgress, Error, Exports, MayWait, Node, Result, Wait};
use nfs4_wire::{Stability, WriteResponse};

pub(crate) struct Transfer {
    progress: CopyProgress,
    /// The write verifier from before the first chunk. A later one could hide the loss of that
    /// chunk.
    verifier: [u8; 8],
}

impl Transfer {
    pub(crate) fn new(exports: &Exports, length: u64) -> Self {
        Self {
            progress: CopyProgress::new(length),
            verifier: exports.write_verifier(),
        }
    }

    pub(crate) fn progress(&self) -> &CopyProgress {
        &self.progress
    }

    pub(crate) fn copy_chunk(
        &mut self,
        exports: &Exports,
        source: &CopyEnd,
        target: &CopyEnd,
        may_wait: MayWait,
    ) -> Result<()> {
        exports.copy(source, target, &mut self.progress, may_wait)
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
