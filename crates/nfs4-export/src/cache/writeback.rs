//! Counting unwritten data, and starting a file system's writeback when there is enough.

use super::NodeCache;
use crate::durability::Flush;
use crate::fs::{Filesystem, Node};

impl NodeCache {
    /// Counts a write to a file that now has `size` bytes.
    pub(crate) fn count_unwritten(&self, node: &Node, offset: u64, count: u64, size: u64) {
        const PAGE: u64 = 4096;
        let pages = (offset + count).next_multiple_of(PAGE) - offset / PAGE * PAGE;
        let (state, throttle) = (node.sync_state(), node.fs().throttle());
        // However often it is overwritten, a file has no more unwritten pages than it has pages.
        let added = pages.min(
            size.next_multiple_of(PAGE)
                .saturating_sub(state.unwritten_bytes()),
        );
        if added == 0 {
            return;
        }
        throttle.add(added);
        state.add_unwritten(added);
        if throttle.is_writeback_due(added) {
            self.start_writeback(node.fs());
        }
    }

    fn start_writeback(&self, fs: &Filesystem) {
        let is_unwritten = |node: &Node| {
            std::ptr::eq(&**node.fs(), fs) && node.sync_state().unwritten_bytes() != 0
        };
        for node in self.nodes_where(is_unwritten) {
            // Nobody waits for this: a failure reaches clients as a new write verifier.
            drop(Flush::of_all_data(&node));
        }
    }
}
