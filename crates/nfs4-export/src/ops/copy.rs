//! COPY, in steps that keep the source's holes.

use super::*;
use crate::data::{self, CHUNK, Step};

/// The cost of a step that moves little or no data.
const LEAST_COST: u64 = 64 << 10;

/// One end of a copy. The two can be in different exports, and so have different callers.
#[derive(Clone, Debug)]
pub struct CopyEnd {
    pub caller: ExportCaller,
    pub node: Node,
    pub offset: u64,
}

#[derive(Debug, Default)]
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
            left: length,
            ..Self::default()
        }
    }

    /// The bytes copied so far, holes included.
    pub fn copied(&self) -> u64 {
        self.copied
    }

    /// The work so far, in bytes of data.
    pub fn cost(&self) -> u64 {
        self.cost
    }

    /// The most that the next step writes.
    pub fn next_bytes(&self) -> u64 {
        self.left.min(CHUNK)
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
        let status = self.status_for_reader(&source.caller, &source.node, may_wait.into())?;
        let size = status.stx_size;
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
        let status = self.status_for_reader(&source.caller, &source.node, may_wait.into())?;
        let (size, from) = (status.stx_size, source.offset + progress.copied);
        let to = target.offset + progress.copied;
        // The source may have been truncated.
        progress.left = progress.left.min(size.saturating_sub(from));
        if progress.left == 0 {
            return Ok(());
        }
        let reader = self.cache.reader(&source.node)?;
        let reader = reader.as_fd();
        if from >= progress.data_end {
            let data_start = data::next_data(reader, from)?.unwrap_or(size);
            if data_start > from {
                let length = progress.left.min(data_start - from);
                let clear = |writer: BorrowedFd<'_>| data::clear(writer, to..to + length);
                let step = self.step(target, to, length, clear)?;
                progress.advance(step.count, step.written);
                return Ok(());
            }
            progress.data_end = data::next_hole(reader, from)?.unwrap_or(size);
            progress.hides_holes = progress.data_end >= size && data::are_hidden(reader)?;
        }
        let data_left = progress.data_end.saturating_sub(from);
        let wanted = data_left.clamp(1, CHUNK).min(progress.left);
        let step = self.step(target, to, wanted, |writer| {
            let (mut from, mut to, wanted) = (from, to, wanted as usize);
            let by_kernel =
                || fs::copy_file_range(reader, Some(&mut from), writer, Some(&mut to), wanted);
            match (!progress.hides_holes).then(by_kernel) {
                // The kernel does not copy between file systems.
                None | Some(Err(Errno::XDEV | Errno::OPNOTSUPP | Errno::NOSYS)) => {
                    data::copy_through_memory(reader, from, writer, to, wanted)
                }
                Some(copied) => Ok(Step::of_data(copied?)),
            }
        })?;
        match step.count {
            0 => progress.left = 0,
            count => progress.advance(count, count),
        }
        Ok(())
    }

    /// Lets `change` fill up to `length` bytes of the target, and makes the target at least that long.
    fn step(
        &self,
        target: &CopyEnd,
        to: u64,
        length: u64,
        change: impl FnOnce(BorrowedFd<'_>) -> Result<Step>,
    ) -> Result<Step> {
        let (caller, node, mut step) = (&target.caller, &target.node, Step::default());
        let _ = self.modify(caller, node, to, length, Stability::Unstable, |writer| {
            step = change(writer)?;
            // A step can skip a hole of any length, but writes only within its last chunk.
            let (end, reach) = (to + step.count, step.count.min(CHUNK));
            Ok(if step.written == 0 { end } else { end - reach }..end)
        })?;
        let size = to + step.count;
        if step.count != 0 && node.status()?.stx_size < size {
            // The target ends with a hole. The range lock covers all later bytes, or the truncation
            // could cut off a concurrent WRITE.
            let (last, rest) = (size - 1, i64::MAX as u64 - (size - 1));
            let _ = self.modify(caller, node, last, rest, Stability::Unstable, |writer| {
                if (fs::fstat(writer)?.st_size as u64) < size {
                    fs::ftruncate(writer, size)?;
                }
                Ok(size..size)
            })?;
        }
        Ok(step)
    }
}
