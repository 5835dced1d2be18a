//! A copy, made in order and a chunk at a time.

use nfs4_export::{CopyEnd, Error, Exports, Node, Result, Wait};
use nfs4_wire::{Stability, WriteResponse};

use crate::limits;

pub(crate) struct Transfer {
    source: CopyEnd,
    target: CopyEnd,
    left: u64,
    copied: u64,
    /// From before the first chunk. A later one could hide the loss of that chunk.
    verifier: [u8; 8],
}

impl Transfer {
    pub(crate) fn new(exports: &Exports, source: CopyEnd, target: CopyEnd, length: u64) -> Self {
        Self {
            source,
            target,
            left: length,
            copied: 0,
            verifier: exports.write_verifier(),
        }
    }

    pub(crate) fn target(&self) -> &Node {
        &self.target.node
    }

    pub(crate) fn copied(&self) -> u64 {
        self.copied
    }

    pub(crate) fn is_over(&self) -> bool {
        self.left == 0
    }

    /// Copies no more than one WRITE could carry. Call it on a worker.
    pub(crate) fn copy_chunk(&mut self, exports: &Exports) -> Result<()> {
        let wanted = self.left.min(limits::LARGEST_PAYLOAD as u64) as usize;
        let count = exports.copy(&self.source, &self.target, wanted)?.count as u64;
        self.source.offset += count;
        self.target.offset += count;
        self.copied += count;
        // The source may have been truncated.
        self.left = if count == 0 { 0 } else { self.left - count };
        Ok(())
    }

    /// Puts all that has been copied on disk. Call it on a worker.
    pub(super) async fn flush(&self, exports: &Exports) -> Result<()> {
        exports.commit(self.target(), Wait::Allowed)?.await?;
        // An earlier sync may have taken the error for an earlier chunk.
        (exports.write_verifier() == self.verifier)
            .then_some(())
            .ok_or(Error::Io)
    }

    pub(crate) fn response(&self, committed: Stability) -> WriteResponse {
        WriteResponse {
            callback_id: None,
            count: self.copied,
            committed,
            verifier: self.verifier,
        }
    }
}
