//! SEEK.

use super::*;
use rustix::fs::SeekFrom;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    Data,
    Hole,
}

/// Where a search ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub offset: u64,
    /// Whether that is the end of the file, which counts as a hole.
    pub eof: bool,
}

impl Exports {
    /// Finds the first such content from `offset` on. Fails with `NxIo` outside the file, and if
    /// no data is left.
    pub fn seek(
        &self,
        caller: &ExportCaller,
        node: &Node,
        offset: u64,
        wanted: Content,
        may_wait: MayWait,
    ) -> Result<Position> {
        may_wait.check();
        node.require_regular()?;
        let status = self.status_for_reader(caller, node, may_wait.into())?;
        if offset >= status.stx_size {
            return Err(Error::NxIo);
        }
        let from = match wanted {
            Content::Data => SeekFrom::Data(offset),
            Content::Hole => SeekFrom::Hole(offset),
        };
        // This moves the shared descriptor's position, which nothing else uses.
        let offset = fs::seek(self.cache.reader(node)?, from)?;
        let eof = offset >= status.stx_size;
        Ok(Position { offset, eof })
    }
}
