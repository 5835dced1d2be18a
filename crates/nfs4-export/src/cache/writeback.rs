//! Counting unwritten data, and starting a file system's writeback when there is enough.

use super::{Node, NodeCache, start_sync};
use std::sync::Arc;

impl NodeCache {
    /// Counts a write to a file that now has `size` bytes.
    pub(crate) fn count_unwritten(&self, node: &Node, offset: u64, count: u64, size: u64) {
        const PAGE: u64 = 4096;
        let pages = (offset + count).next_multiple_of(PAGE) - offset / PAGE * PAGE;
        let (state, throttle) = (node.sync_state(), node.fs().throttle());
        // However often it is overwritten, a file has no more unwritten pages than it has pages.
        let file_pages = size.next_multiple_of(PAGE);
        let added = pages.min(file_pages.saturating_sub(state.unwritten_bytes()));
        if added == 0 {
            return;
        }
        throttle.add(added);
        state.add_unwritten(added);
        if throttle.is_writeback_due(added) {
            let is_unwritten = |it: &Node| {
                Arc::ptr_eq(it.fs(), node.fs()) && it.sync_state().unwritten_bytes() != 0
            };
            for unwritten in self.nodes_where(is_unwritten) {
                start_sync(&unwritten);
            }
        }
    }
}
