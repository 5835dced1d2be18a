//! Reading, writing and committing the contents of files.
//!
//! Descriptors are shared, so every call checks its caller. As in knfsd a file's owner passes
//! whatever the mode, because a program keeps the use of a file that it has open.

use crate::access::may_read;
use crate::guard::{OwnChange, OwnWrite};
use crate::sys::{self, kernel_allows};
use crate::{Call, Caller, Error, Exports, Flush, NewAttributes, Node, Result, Wait};
use bytes::Bytes;
use rustix::fs::{Access, Mode};
use std::os::fd::{AsFd, BorrowedFd};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Data {
    pub bytes: Bytes,
    /// Whether the bytes reach the end of the file.
    pub eof: bool,
}

/// Whether a write has to be on disk before its reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stability {
    Unstable,
    /// Both the data and the file's attributes.
    Stable,
}

#[derive(Debug)]
#[must_use]
pub struct Written {
    /// Less than was given if, say, the disk filled up on the way.
    pub count: usize,
    /// The verifier from before the write. A later one could hide the loss of this very data.
    pub verifier: [u8; 8],
    pub flush: Flush,
}

impl Exports {
    /// Reads `count` bytes, or up to the end of the file. The caller bounds `count`.
    pub fn read(
        &self,
        caller: &Caller,
        node: &Node,
        offset: u64,
        count: usize,
        wait: Wait,
    ) -> Result<Data> {
        node.require_regular()?;
        node.volume().permit(wait)?;
        let cached_only = wait == Wait::Never;
        let cached = node.descriptors().cached(false);
        if cached_only && cached.is_none() {
            return Err(Error::WouldBlock);
        }
        let status = node.status()?;
        if status.stx_uid != caller.uid() {
            self.credentials.act_as(caller, || may_read(node))?;
        }
        let left = status.stx_size.saturating_sub(offset);
        let count = left.min(count as u64) as usize;
        let mut eof = count as u64 == left;
        let mut buffer = Vec::with_capacity(count);
        if count != 0 {
            let reader = cached.map_or_else(|| self.descriptor(node, false), Ok)?;
            let reader = reader.as_fd();
            if cached_only {
                // Short or refused, such a read says nothing about the file.
                if sys::read_appending(reader, &mut buffer, count, offset, true) != Ok(count) {
                    return Err(Error::WouldBlock);
                }
            } else {
                node.volume()
                    .host
                    .announce(Call::Read { file: node.key() })?;
                eof |= !read_fully(reader, &mut buffer, count, offset)?;
            }
        }
        Ok(Data {
            bytes: buffer.into(),
            eof,
        })
    }

    /// Writes as the caller, so that setuid bits are cleared and reserved blocks stay reserved.
    pub fn write(
        &self,
        caller: &Caller,
        node: &Node,
        offset: u64,
        data: &[u8],
        stability: Stability,
    ) -> Result<Written> {
        node.require_regular()?;
        caller.require_writable()?;
        if offset
            .checked_add(data.len() as u64)
            .is_none_or(|end| end > i64::MAX as u64)
        {
            return Err(Error::FBig);
        }
        let status = node.status()?;
        let mut is_permitted = status.stx_uid == caller.uid();
        // Merely opening for writing disturbs local programs, so a stranger must not get that far.
        if !is_permitted && node.descriptors().cached_writer().is_none() {
            self.require_rights(caller, node, Access::WRITE_OK)?;
            is_permitted = true;
        }
        let writer = self.writer(node)?;
        let (verifier, failures) = (self.write_verifier(), node.flush_state().failures());
        node.volume()
            .host
            .announce(Call::Write { file: node.key() })?;
        // Clearing a setuid or setgid bit is a change of attributes.
        let own_change = Mode::from_raw_mode(status.stx_mode.into())
            .intersects(Mode::SUID | Mode::SGID)
            .then(|| OwnChange::of_attributes(node, &NewAttributes::default()));
        let own_write = OwnWrite::to(node);
        let count = self.credentials.act_as(caller, || {
            if !is_permitted {
                kernel_allows(node.fd(), Access::WRITE_OK)?;
            }
            write_fully(writer.as_fd(), data, offset)
        })?;
        drop((own_write, own_change));
        if count != 0 {
            node.flush_state().note_write();
            node.note_change();
        }
        let flush = match stability {
            Stability::Unstable => Flush::ready(),
            Stability::Stable => Flush::of_data(node, failures),
        };
        Ok(Written {
            count,
            verifier,
            flush,
        })
    }

    /// Flushes all earlier writes to a file, on an `async` export too. Writes go on meanwhile.
    pub fn commit(&self, node: &Node, wait: Wait) -> Result<Flush> {
        node.require_regular()?;
        node.volume().permit(wait)?;
        node.status()?;
        Ok(Flush::of_data(node, node.flush_state().failures()))
    }
}

/// Returns false if the file ends first.
fn read_fully(
    file: BorrowedFd<'_>,
    buffer: &mut Vec<u8>,
    count: usize,
    offset: u64,
) -> Result<bool> {
    while buffer.len() < count {
        let done = buffer.len();
        if sys::read_appending(file, buffer, count - done, offset + done as u64, false)? == 0 {
            return Ok(false);
        }
    }
    Ok(true)
}

fn write_fully(file: BorrowedFd<'_>, data: &[u8], offset: u64) -> Result<usize> {
    let mut done = 0;
    while done < data.len() {
        match rustix::io::pwrite(file, &data[done..], offset + done as u64) {
            Err(errno) if done == 0 => return Err(errno.into()),
            // The client sends the rest again, and gets the error then.
            Ok(0) | Err(_) => break,
            Ok(written) => done += written,
        }
    }
    Ok(done)
}
