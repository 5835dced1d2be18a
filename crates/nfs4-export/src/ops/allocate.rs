//! Reserving and freeing a file's blocks, finding its holes, and advising the page cache.

use super::{Exports, Stability};
use crate::credentials::ExportCaller;
use crate::durability::Flush;
use crate::error::{Error, Result};
use crate::fs::Node;
use crate::threads::MayWait;
use rustix::fs::{self, FallocateFlags, SeekFrom};
use std::num::NonZero;

/// What a part of a file holds.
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

/// Advice about bytes. Advice about access patterns would reach all who share the descriptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Advice {
    WillNeed,
    DontNeed,
}

impl Stability {
    /// For a change that no COMMIT will follow.
    pub(crate) fn of_export(caller: &ExportCaller) -> Self {
        if caller.options().sync {
            Self::Stable
        } else {
            Self::Unstable
        }
    }
}

impl Exports {
    /// Reserves blocks, and extends the file if they lie beyond its end.
    pub fn allocate(
        &self,
        caller: &ExportCaller,
        node: &Node,
        offset: u64,
        length: u64,
        may_wait: MayWait,
    ) -> Result<Flush> {
        may_wait.check();
        self.fallocate(caller, node, (offset, length), FallocateFlags::empty())
    }

    /// Makes bytes read as zeros and frees their blocks. The size stays.
    pub fn deallocate(
        &self,
        caller: &ExportCaller,
        node: &Node,
        offset: u64,
        length: u64,
        may_wait: MayWait,
    ) -> Result<Flush> {
        may_wait.check();
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        self.fallocate(caller, node, (offset, length), flags)
    }

    fn fallocate(
        &self,
        caller: &ExportCaller,
        node: &Node,
        (offset, length): (u64, u64),
        flags: FallocateFlags,
    ) -> Result<Flush> {
        let stability = Stability::of_export(caller);
        let written = self.modify(caller, node, (offset, length), stability, |file| {
            fs::fallocate(file, flags, offset, length)?;
            Ok(0)
        })?;
        Ok(written.flush)
    }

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
        let size = self
            .status_for_reader(caller, node, may_wait.into())?
            .stx_size;
        if offset >= size {
            return Err(Error::NxIo);
        }
        let from = match wanted {
            Content::Data => SeekFrom::Data(offset),
            Content::Hole => SeekFrom::Hole(offset),
        };
        // This moves the shared descriptor's position, which nothing else uses.
        let offset = fs::seek(self.descriptor(node, false)?, from)?;
        Ok(Position {
            offset,
            eof: offset >= size,
        })
    }

    /// Passes advice on to the kernel. A length of zero reaches to the end of the file.
    pub fn advise(
        &self,
        caller: &ExportCaller,
        node: &Node,
        (offset, length): (u64, u64),
        advice: Advice,
        may_wait: MayWait,
    ) -> Result<()> {
        may_wait.check();
        node.require_regular()?;
        let left = self
            .status_for_reader(caller, node, may_wait.into())?
            .stx_size
            .saturating_sub(offset);
        if left == 0 {
            return Ok(());
        }
        let advice = match advice {
            Advice::WillNeed => fs::Advice::WillNeed,
            Advice::DontNeed => fs::Advice::DontNeed,
        };
        let length = NonZero::new(length.min(left));
        Ok(fs::fadvise(
            self.descriptor(node, false)?,
            offset,
            length,
            advice,
        )?)
    }
}
