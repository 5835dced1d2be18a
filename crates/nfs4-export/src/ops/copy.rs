//! COPY, in steps that keep the source's holes.

use super::{Exports, Stability};
use crate::credentials::ExportCaller;
use crate::data::{self, Cleared, copy_through_memory};
use crate::error::{Error, Result};
use crate::fs::Node;
use crate::threads::MayWait;
use rustix::fs;
use rustix::io::Errno;
use std::os::fd::{AsFd, BorrowedFd};

/// As much as one WRITE could carry.
const CHUNK: u64 = 1 << 20;
/// The cost of a step that moves little or no data.
const LEAST_COST: u64 = 64 << 10;

/// One end of a copy. The two can be in different exports, and so have different callers.
#[derive(Clone, Debug)]
pub struct CopyEnd {
    pub caller: ExportCaller,
    pub node: Node,
    pub offset: u64,
}

/// How far a copy has come.
#[derive(Debug)]
pub struct CopyProgress {
    copied: u64,
    left: u64,
    cost: u64,
    /// Where the source's next hole begins. Finding that can take a walk through the whole file.
    data_end: u64,
    /// Whether the source has holes that only reading can find.
    hides_holes: bool,
}

impl CopyProgress {
    pub fn new(length: u64) -> Self {
        Self {
            copied: 0,
            left: length,
            cost: 0,
            data_end: 0,
            hides_holes: false,
        }
    }

    /// The bytes that the target has, holes included.
    pub fn copied(&self) -> u64 {
        self.copied
    }

    /// The work so far, in bytes of data.
    pub fn cost(&self) -> u64 {
        self.cost
    }

    pub fn is_over(&self) -> bool {
        self.left == 0
    }

    fn advance(&mut self, count: u64, cost: u64) {
        self.copied += count;
        self.left -= count;
        self.cost += cost.max(LEAST_COST);
    }
}

impl Exports {
    /// How many bytes a copy of `count` bytes covers, where zero means the rest of the source.
    /// Fails with `Inval` if they are not all in the source, and `FBig` if no file could take them.
    pub fn copy_length(
        &self,
        source: &CopyEnd,
        target: &CopyEnd,
        count: u64,
        may_wait: MayWait,
    ) -> Result<u64> {
        may_wait.check();
        source.node.require_regular()?;
        target.caller.require_writable()?;
        let size = self
            .status_for_reader(&source.caller, &source.node, may_wait.into())?
            .stx_size;
        let left = size.checked_sub(source.offset).ok_or(Error::Inval)?;
        if count > left {
            return Err(Error::Inval);
        }
        let length = if count == 0 { left } else { count };
        match target.offset.checked_add(length) {
            Some(end) if end <= i64::MAX as u64 => Ok(length),
            _ => Err(Error::FBig),
        }
    }

    /// Copies a hole of any length or up to 1 MiB of data, as an unstable write.
    pub fn copy(
        &self,
        source: &CopyEnd,
        target: &CopyEnd,
        progress: &mut CopyProgress,
        may_wait: MayWait,
    ) -> Result<()> {
        may_wait.check();
        let size = self
            .status_for_reader(&source.caller, &source.node, may_wait.into())?
            .stx_size;
        let (from, to) = (
            source.offset + progress.copied,
            target.offset + progress.copied,
        );
        // The source may have been truncated.
        progress.left = progress.left.min(size.saturating_sub(from));
        if progress.left == 0 {
            return Ok(());
        }
        let reader = self.cache.descriptor(&source.node, false)?;
        let reader = reader.as_fd();
        if from >= progress.data_end {
            let hole = data::next_data(reader, from)?
                .unwrap_or(size)
                .saturating_sub(from);
            if hole != 0 {
                let (count, written) = self.copy_hole(target, to, hole.min(progress.left))?;
                progress.advance(count, written);
                return Ok(());
            }
            progress.data_end = data::next_hole(reader, from)?.unwrap_or(size);
            progress.hides_holes = progress.data_end >= size && data::are_hidden(reader)?;
        }
        let wanted = (progress.data_end.saturating_sub(from))
            .clamp(1, CHUNK)
            .min(progress.left);
        let mut count = 0;
        self.modify_target(target, (to, wanted), |writer| {
            let (mut from, mut to) = (from, to);
            let by_kernel = (!progress.hides_holes).then(|| {
                fs::copy_file_range(
                    reader,
                    Some(&mut from),
                    writer,
                    Some(&mut to),
                    wanted as usize,
                )
            });
            let written;
            (count, written) = match by_kernel {
                // The kernel does not copy between file systems.
                None | Some(Err(Errno::XDEV | Errno::OPNOTSUPP | Errno::NOSYS)) => {
                    copy_through_memory((reader, from), (writer, to), wanted as usize, CHUNK)?
                }
                Some(copied) => copied.map(|count| (count, count))?,
            };
            Ok(written)
        })?;
        match count as u64 {
            0 => progress.left = 0,
            count => {
                self.extend(target, to + count)?;
                progress.advance(count, count);
            }
        }
        Ok(())
    }

    /// Makes up to `length` bytes read as zeros. Gives how many do, and how many had to be written.
    fn copy_hole(&self, target: &CopyEnd, to: u64, length: u64) -> Result<(u64, u64)> {
        let mut cleared = Cleared::default();
        self.modify_target(target, (to, length), |writer| {
            cleared = data::clear(writer, to..to + length, CHUNK)?;
            Ok(cleared.written as usize)
        })?;
        self.extend(target, to + cleared.count)?;
        Ok((cleared.count, cleared.written))
    }

    /// Ends the target with a hole, if it is shorter than `size`.
    fn extend(&self, target: &CopyEnd, size: u64) -> Result<()> {
        if target.node.status()?.stx_size >= size {
            return Ok(());
        }
        // The range lock covers all later bytes, or the truncation could cut off a concurrent WRITE.
        let rest = (size - 1, i64::MAX as u64 - (size - 1));
        self.modify_target(target, rest, |writer| {
            if (fs::fstat(writer)?.st_size as u64) < size {
                fs::ftruncate(writer, size)?;
            }
            Ok(0)
        })
    }

    fn modify_target(
        &self,
        target: &CopyEnd,
        bytes: (u64, u64),
        change: impl FnOnce(BorrowedFd<'_>) -> Result<usize>,
    ) -> Result<()> {
        self.modify(
            &target.caller,
            &target.node,
            bytes,
            Stability::Unstable,
            change,
        )
        .map(drop)
    }
}
