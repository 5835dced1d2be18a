//! READ.
//!
//! Descriptors are shared, so every call checks its caller. The user who opened the file passes
//! whatever its mode is now, and so, as in knfsd, does its owner.

use super::*;
use crate::data::{Buffer, Spliced};
use bytes::Bytes;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Data {
    pub bytes: Bytes,
    /// Whether the bytes reach the end of the file.
    pub eof: bool,
}

#[derive(Clone, Copy)]
struct ReadRange<'a> {
    file: BorrowedFd<'a>,
    offset: u64,
    count: usize,
}

impl ReadRange<'_> {
    fn bytes(self) -> std::ops::Range<u64> {
        self.offset..self.offset.saturating_add(self.count as u64)
    }

    /// Copies the range from a file of `size` bytes.
    fn copy(self, size: u64, wait: Wait) -> Result<Data> {
        let left = size.saturating_sub(self.offset);
        let count = left.min(self.count as u64) as usize;
        let mut eof = count as u64 == left;
        let mut buffer = Buffer::for_range(self.offset, count);
        let cached_only = wait == Wait::Never;
        while !buffer.is_full() {
            let read = buffer.read_from(self.file, cached_only);
            // Short or refused, a read that may not wait says nothing about the file.
            if cached_only && read != Ok(count) {
                return Err(Error::WouldBlock);
            }
            if read? == 0 {
                eof = true;
                break;
            }
        }
        let bytes = Bytes::from_owner(buffer);
        Ok(Data { bytes, eof })
    }
}

impl Exports {
    /// Reads `count` bytes, or up to the end of the file. The caller bounds `count`.
    ///
    /// It sees all of a concurrent write or none, and holds up no write while it waits for the disk.
    pub fn read(
        &self,
        caller: &ExportCaller,
        node: &Node,
        offset: u64,
        count: usize,
        wait: Wait,
    ) -> Result<Data> {
        node.require_regular()?;
        node.fs().check_wait(wait)?;
        let cached = node.descriptors().cached(OpenAccess::Read);
        if wait == Wait::Never && cached.is_none() {
            return Err(Error::WouldBlock);
        }
        let ranges = node.range_locks();
        let read_seq = ranges.read_seq();
        let status = self.status_for_reader(caller, node, wait)?;
        let size = status.stx_size;
        if offset >= size || count == 0 {
            let (bytes, eof) = (Bytes::new(), offset >= size);
            return Ok(Data { bytes, eof });
        }
        let reader = cached.map_or_else(|| self.cache.reader(node), Ok)?;
        let wanted = ReadRange {
            file: reader.as_fd(),
            offset,
            count,
        };
        let mounts = self.mounts.generation();
        if wait == Wait::Never {
            if reader.atime.may_update(&status, mounts)
                || sys::read_may_start_io(wanted.file, wanted.bytes(), size)
            {
                return Err(Error::WouldBlock);
            }
        } else {
            if node.fs().is_local() {
                reader.atime.learn(wanted.file, mounts);
            }
            run_hook!(node.fs(), Read { file: node.key() })?;
        }

        let must_map =
            wait != Wait::Never && node.fs().reads_block_writes() && node.fs().has_writers();
        let length = (size - offset).min(count as u64) as usize;
        let is_warm = must_map && sys::fault_in(wanted.file, offset, length).is_ok();
        if !is_warm && (read_seq.is_some() || wait != Wait::Never) {
            // If a write gets in between, this has at least brought the pages in.
            let data = wanted.copy(size, wait)?;
            if ranges.is_unchanged_since(read_seq) {
                return Ok(data);
            }
        }
        let _held = match wait {
            Wait::Never => ranges.try_read(wanted.bytes()).ok_or(Error::WouldBlock)?,
            Wait::Allowed(_) => ranges.read(wanted.bytes()),
        };
        wanted.copy(node.status()?.stx_size, wait)
    }

    /// The file's attributes, if the caller may read it.
    pub(super) fn status_for_reader(
        &self,
        caller: &ExportCaller,
        node: &Node,
        wait: Wait,
    ) -> Result<Statx> {
        let status = node.status()?;
        if !caller.has_open_for(Access::READ_OK) && !caller.surely_owns(node, &status) {
            (self.access).require_access(caller, node, &status, Access::READ_OK, wait)?;
        }
        Ok(status)
    }

    /// Whether no client may write to the file, through any export.
    pub fn is_read_only_for_all(&self, node: &Node) -> bool {
        !node.fs().has_writers()
    }

    /// Like [`Exports::read`], for a file that is [read-only for all](Self::is_read_only_for_all).
    /// It may give fewer bytes than there are, or `None` if they have to be copied after all.
    /// Calls with the same `reader` have one share of the pipes.
    pub fn read_spliced(
        &self,
        caller: &ExportCaller,
        reader: u64,
        node: &Node,
        offset: u64,
        count: usize,
        may_wait: MayWait,
    ) -> Result<Option<Spliced>> {
        may_wait.check();
        node.require_regular()?;
        let status = self.status_for_reader(caller, node, may_wait.into())?;
        let size = status.stx_size;
        let count = size.saturating_sub(offset).min(count as u64) as usize;
        let file = self.cache.reader(node)?;
        self.pipes.fill(reader, node, &file, offset, count, size)
    }
}
