//! Copying and cloning bytes from one file to another.

use crate::{Caller, Error, Exports, Flush, Node, Result, Stability, Written, sys};
use rustix::fs;
use rustix::io::{self, Errno};
use std::os::fd::{AsFd, BorrowedFd};

/// One end of a copy. The two can be in different exports, and so have different callers.
#[derive(Clone, Debug)]
pub struct CopyEnd {
    pub caller: Caller,
    pub node: Node,
    pub offset: u64,
}

impl Exports {
    /// How many bytes a copy of `count` bytes covers, where zero means the rest of the source.
    /// Fails with `Inval` if they are not all in the source, and `FBig` if no file could take them.
    pub fn copy_length(&self, source: &CopyEnd, target: &CopyEnd, count: u64) -> Result<u64> {
        source.node.require_regular()?;
        target.caller.require_writable()?;
        let size = self.size_for_reader(&source.caller, &source.node)?;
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

    /// Copies up to `count` bytes, as an unstable write. The caller bounds `count`. A count of
    /// zero in the result means that the source has ended.
    pub fn copy(&self, source: &CopyEnd, target: &CopyEnd, count: usize) -> Result<Written> {
        self.size_for_reader(&source.caller, &source.node)?;
        let reader = self.descriptor(&source.node, false)?;
        let bytes = (target.offset, count as u64);
        self.modify(
            &target.caller,
            &target.node,
            bytes,
            Stability::Unstable,
            |writer| {
                let (mut from, mut to) = (source.offset, target.offset);
                match fs::copy_file_range(&reader, Some(&mut from), writer, Some(&mut to), count) {
                    Err(Errno::XDEV | Errno::OPNOTSUPP | Errno::NOSYS) => {
                        copy_through_memory((reader.as_fd(), from), (writer, to), count)
                    }
                    copied => Ok(copied?),
                }
            },
        )
    }

    /// Makes the target share the source's blocks. `count` is as for [`Self::copy_length`].
    pub fn clone_range(&self, source: &CopyEnd, target: &CopyEnd, count: u64) -> Result<Flush> {
        let length = self.copy_length(source, target, count)?;
        let reader = self.descriptor(&source.node, false)?;
        let (bytes, stability) = (
            (target.offset, length),
            Stability::of_export(&target.caller),
        );
        let written = self.modify(&target.caller, &target.node, bytes, stability, |writer| {
            // To the kernel, zero would mean whatever the source has gained meanwhile.
            if length != 0 {
                sys::clone_range(
                    (reader.as_fd(), source.offset),
                    (writer, target.offset),
                    length,
                )?;
            }
            Ok(0)
        })?;
        Ok(written.flush)
    }
}

/// The kernel does not copy between file systems.
fn copy_through_memory(
    (reader, from): (BorrowedFd<'_>, u64),
    (writer, to): (BorrowedFd<'_>, u64),
    count: usize,
) -> Result<usize> {
    let mut buffer = Vec::with_capacity(count);
    sys::read_appending(reader, &mut buffer, count, from, false)?;
    Ok(io::pwrite(writer, &buffer, to)?)
}
