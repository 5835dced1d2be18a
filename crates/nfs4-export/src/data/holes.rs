//! Finding and making holes, also on file systems that cannot report or punch them.

use super::Buffer;
use crate::error::{Error, Result};
use rustix::fs::{self, FallocateFlags, SeekFrom};
use rustix::io::{self, Errno};
use std::ops::Range;
use std::os::fd::BorrowedFd;

const BLOCK: usize = 4096;
/// The most data that one step of a copy moves or overwrites: as much as one WRITE could carry.
pub(crate) const CHUNK: u64 = 1 << 20;

/// Where data next begins, or `None` if there is no more.
pub(crate) fn next_data(file: BorrowedFd<'_>, offset: u64) -> Result<Option<u64>> {
    match fs::seek(file, SeekFrom::Data(offset)) {
        Err(Errno::NXIO) => Ok(None),
        Err(Errno::INVAL | Errno::OPNOTSUPP) => Ok(Some(offset)),
        found => Ok(Some(found?)),
    }
}

/// Where a hole next begins, or `None` if the file system cannot say.
pub(crate) fn next_hole(file: BorrowedFd<'_>, offset: u64) -> Result<Option<u64>> {
    match fs::seek(file, SeekFrom::Hole(offset)) {
        Err(Errno::NXIO | Errno::INVAL | Errno::OPNOTSUPP) => Ok(None),
        found => Ok(Some(found?)),
    }
}

/// Whether a file has too few blocks for its size, and yet reports no hole.
pub(crate) fn are_hidden(file: BorrowedFd<'_>) -> Result<bool> {
    let status = fs::fstat(file)?;
    let size = status.st_size as u64;
    Ok((status.st_blocks as u64) < size / 512 && next_hole(file, 0)?.is_none_or(|at| at >= size))
}

/// The longest run of leading blocks that are all zeros or all data, and whether it is zeros.
fn first_run(bytes: &[u8]) -> (bool, &[u8]) {
    let mut blocks = bytes.chunks(BLOCK).map(is_zeros);
    let first = blocks.next().unwrap_or(true);
    let count = 1 + blocks.take_while(|&next| next == first).count();
    (first, &bytes[..bytes.len().min(count * BLOCK)])
}

fn is_zeros(block: &[u8]) -> bool {
    block == &[0; BLOCK][..block.len()]
}

/// How far one step has come through a range.
#[derive(Default)]
pub(crate) struct Step {
    /// From the start of the range, holes included.
    pub(crate) count: u64,
    pub(crate) written: u64,
}

impl Step {
    pub(crate) fn of_data(count: usize) -> Self {
        let (count, written) = (count as u64, count as u64);
        Self { count, written }
    }
}

/// Removes a file's data from a range, and leaves its size alone. Where no hole can be punched it
/// writes zeros over data, and stops after `CHUNK` bytes of that.
pub(crate) fn clear(file: BorrowedFd<'_>, range: Range<u64>) -> Result<Step> {
    let whole = Step {
        count: range.end - range.start,
        written: 0,
    };
    let end = range.end.min(fs::fstat(file)?.st_size as u64);
    if range.start >= end {
        return Ok(whole);
    }
    let Some(start) = next_data(file, range.start)?.filter(|&start| start < end) else {
        return Ok(whole);
    };
    let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    match fs::fallocate(file, punch, start, end - start) {
        Err(Errno::OPNOTSUPP | Errno::NOSYS) => {}
        punched => return Ok(punched.map(|()| whole)?),
    }
    let data_end = next_hole(file, start)?.map_or(end, |hole| hole.clamp(start + 1, end));
    // The target's own holes may be hidden too, and writing would fill them.
    let mut old = vec![0; CHUNK.min(data_end - start) as usize];
    let length = io::pread(file, &mut old[..], start)?;
    if length == 0 {
        return Ok(whole);
    }
    let (mut done, mut written) = (0, 0);
    while done < length {
        let (is_zeros, run) = first_run(&old[done..length]);
        let mut count = run.len();
        if !is_zeros {
            count = io::pwrite(file, &vec![0; count], start + done as u64)?;
            written += count as u64;
        }
        if count == 0 {
            return Err(Error::Io);
        }
        done += count;
    }
    let count = start - range.start + length as u64;
    Ok(Step { count, written })
}

/// Copies up to `count` bytes, but writes no block of zeros where the target can have a hole.
pub(crate) fn copy_through_memory(
    reader: BorrowedFd<'_>,
    from: u64,
    writer: BorrowedFd<'_>,
    to: u64,
    count: usize,
) -> Result<Step> {
    let mut buffer = Buffer::for_range(from, count);
    buffer.read_from(reader, false)?;
    let buffer = buffer.as_ref();
    let mut done = Step::default();
    while done.count < buffer.len() as u64 {
        let (is_zeros, run) = first_run(&buffer[done.count as usize..]);
        let at = to + done.count;
        let step = match is_zeros {
            true => clear(writer, at..at + run.len() as u64)?,
            false => Step::of_data(io::pwrite(writer, run, at)?),
        };
        if step.count == 0 {
            return Err(Error::Io);
        }
        done.count += step.count;
        done.written += step.written;
    }
    Ok(done)
}
