//! The audit log's file, which may be a FIFO. A failed write leaves only whole lines in it.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Seek, Write};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::libc::{O_NOCTTY, O_NONBLOCK};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Access, AtFlags, CWD, accessat};
use rustix::io::Errno;
use rustix::pipe::PIPE_BUF;

/// How long one write waits for a FIFO's reader.
const READER_TIMEOUT: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 100_000_000,
};

pub(super) struct AuditFile {
    pub(super) path: PathBuf,
    /// `None` until a FIFO has a reader.
    file: Option<File>,
    is_regular: bool,
}

pub(super) fn check(path: &Path) -> io::Result<()> {
    let allows = |path: &Path, access| Ok(accessat(CWD, path, access, AtFlags::EACCESS)?);
    match fs::metadata(path) {
        Ok(found) if found.is_dir() => Err(Errno::ISDIR.into()),
        Ok(found) if found.file_type().is_socket() => Err(Errno::NXIO.into()),
        Ok(_) => allows(path, Access::WRITE_OK),
        Err(error) => match path.parent() {
            Some(parent) if error.kind() == ErrorKind::NotFound => {
                allows(parent, Access::WRITE_OK | Access::EXEC_OK)
            }
            _ => Err(error),
        },
    }
}

impl AuditFile {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let is_fifo = || fs::metadata(path).is_ok_and(|it| it.file_type().is_fifo());
        let file = match open_for_appending(path) {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::NXIO) && is_fifo() => None,
            opened => Some(opened?),
        };
        let is_regular = |file: &File| file.metadata().is_ok_and(|it| it.is_file());
        let is_regular = file.as_ref().is_some_and(is_regular);
        if let Some(mut file) = file.as_ref().filter(|_| is_regular)
            && last_byte(path).is_some_and(|it| it != b'\n')
        {
            // A crash has cut the last line short. It must not spoil the next.
            let _ = file.write_all(b"\n");
        }
        let path = path.into();
        Ok(Self {
            path,
            file,
            is_regular,
        })
    }

    /// Returns whether the path now leads to another file.
    pub(super) fn reopen(&mut self) -> io::Result<bool> {
        let identity = |it: fs::Metadata| (it.dev(), it.ino());
        let old = self.file.as_ref().and_then(|it| it.metadata().ok());
        if old.is_some() && old.map(identity) == fs::metadata(&self.path).ok().map(identity) {
            return Ok(false);
        }
        *self = Self::open(&self.path)?;
        Ok(true)
    }

    /// Waits for as long as the disk is frozen, and changes nothing in the file.
    pub(super) fn probe(&self) {
        match (self.file.as_ref(), self.is_regular) {
            // Even a write of nothing waits for a thaw, which an open need not.
            (Some(file), true) => _ = rustix::io::write(file, &[]),
            _ => _ = open_for_appending(&self.path),
        }
    }

    /// Writes the lines in `text` from `done` on, and advances that. `WouldBlock` means that a FIFO
    /// is full, and `BrokenPipe` that it has no reader.
    pub(super) fn write(&mut self, text: &[u8], done: &mut usize) -> io::Result<()> {
        if self.file.is_none() {
            self.reopen()?;
        }
        let mut file = self.file.as_ref().ok_or(ErrorKind::BrokenPipe)?;
        while *done < text.len() {
            let rest = &text[*done..];
            let piece = if self.is_regular { rest } else { atomic(rest) };
            let error = match file.write(piece) {
                Ok(0) => ErrorKind::WriteZero.into(),
                Ok(count) => {
                    *done += count;
                    continue;
                }
                Err(error) => error,
            };
            if error.kind() != ErrorKind::WouldBlock || !has_room_soon(file) {
                let whole = start_of_line(text, *done);
                if whole != *done && self.is_regular && cut_off(file, *done - whole).is_ok() {
                    *done = whole;
                }
                return Err(error);
            }
        }
        Ok(())
    }
}

fn open_for_appending(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.append(true).create(true).mode(0o600);
    options.custom_flags(O_NONBLOCK | O_NOCTTY).open(path)
}

pub(super) fn start_of_line(text: &[u8], at: usize) -> usize {
    let previous = text[..at].iter().rposition(|&it| it == b'\n');
    previous.map_or(0, |it| it + 1)
}

/// As many whole lines as a pipe takes all at once, or the start of a longer one.
fn atomic(text: &[u8]) -> &[u8] {
    let most = text.len().min(PIPE_BUF);
    match start_of_line(text, most) {
        0 => &text[..most],
        end => &text[..end],
    }
}

fn has_room_soon(file: &File) -> bool {
    let mut sources = [PollFd::new(file, PollFlags::OUT)];
    poll(&mut sources, Some(&READER_TIMEOUT)) == Ok(1)
}

/// Takes back the last bytes written, unless another program has changed the file since.
fn cut_off(mut file: &File, bytes: usize) -> io::Result<()> {
    let end = file.stream_position()?;
    match end.checked_sub(bytes as u64) {
        Some(length) if file.metadata()?.len() == end => file.set_len(length),
        _ => Err(ErrorKind::InvalidData.into()),
    }
}

fn last_byte(path: &Path) -> Option<u8> {
    let (file, mut byte) = (File::open(path).ok()?, [0]);
    let last = file.metadata().ok()?.len().checked_sub(1)?;
    file.read_exact_at(&mut byte, last).ok().map(|()| byte[0])
}
