//! The releases that a file's mirror has yet to see.

use super::range_table::RangeTable;
use crate::types::{LockKind, Range};

#[derive(Default)]
pub(crate) struct MirrorQueue {
    /// Ranges that are released, and still locked in the mirror.
    released: std::collections::VecDeque<Range>,
    /// An `Effect::UpdateMirror` is due. It counts as a user of the file.
    is_requested: bool,
    /// A `MirrorGuard` exists.
    is_updating: bool,
}

impl MirrorQueue {
    #[inline]
    pub(crate) fn is_idle(&self) -> bool {
        !self.is_requested && !self.is_updating
    }

    #[inline]
    pub(crate) fn is_requested(&self) -> bool {
        self.is_requested
    }

    pub(crate) fn request_update(&mut self) {
        self.is_requested = true;
    }

    pub(crate) fn begin_update(&mut self) {
        (self.is_requested, self.is_updating) = (false, true);
    }

    pub(crate) fn end_update(&mut self) {
        self.is_updating = false;
    }

    /// Ranges with nothing locked between them are merged, to save calls.
    pub(super) fn push(&mut self, range: Range, held: &RangeTable) {
        if let Some(last) = self.released.back_mut()
            && last.last < range.first
            && held.is_free(Range::between(last.last, range.first))
        {
            last.last = range.last;
        } else {
            self.released.push_back(range);
        }
        self.is_requested = true;
    }

    pub(super) fn pop(&mut self, held: &RangeTable) -> Option<(Range, Option<LockKind>)> {
        let Some(range) = self.released.pop_front() else {
            self.released.shrink_to_fit();
            return None;
        };
        let (part, kind) = held.first_part(range);
        if let Some(rest) = range.after(part) {
            self.released.push_front(rest);
        }
        Some((part, kind))
    }
}
