//! A busy directory's path. Asking the kernel costs several microseconds.
//!
//! The server's own renames show at once. A local program's can show late, so a path is reused
//! only briefly, and only while requests for it keep coming.

use super::Node;
use crate::sys::{FileType, monotonic_micros};
use parking_lot::Mutex;
use rustix::io::Result;
use std::path::Path;
use std::sync::Arc;

/// For how many microseconds a path is reused.
const LIFETIME: u64 = 50_000;
/// A directory is busy once its path has been read this often without a pause.
const BUSY_READS: u32 = 16;
const PAUSE: u64 = 2 * LIFETIME;

#[derive(Default)]
pub(crate) struct RecentPath(Mutex<Option<Box<Reading>>>);

struct Reading {
    path: Arc<Path>,
    at: u64,
    /// `FsContext::directory_moves` before the path was read.
    moves: u64,
    reads_in_a_row: u32,
}

impl Node {
    /// The descriptor's path as the kernel shows it. It never waits.
    pub(crate) fn kernel_path(&self) -> Result<Arc<Path>> {
        let context = self.fs().context();
        let read = || context.path_of(self.fd()).map(Arc::from);
        if self.file_type() != FileType::Directory || !self.is_on_first_mount() {
            return read();
        }
        let (recent, now) = (&self.0.recent_path.0, monotonic_micros());
        let (moves, mut reads_in_a_row) = (context.directory_moves(), 1);
        if let Some(last) = &*recent.lock() {
            let age = now.saturating_sub(last.at);
            if last.reads_in_a_row == BUSY_READS && age < LIFETIME && last.moves == moves {
                return Ok(Arc::clone(&last.path));
            }
            if age < PAUSE {
                reads_in_a_row = BUSY_READS.min(last.reads_in_a_row + 1);
            }
        }
        let path: Arc<Path> = read()?;
        *recent.lock() = Some(Box::new(Reading {
            path: Arc::clone(&path),
            at: now,
            moves,
            reads_in_a_row,
        }));
        Ok(path)
    }
}
