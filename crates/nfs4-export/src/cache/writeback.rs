//! Counting unwritten data, and starting a file system's writeback when there is enough.

use super::{Node, NodeCache};
use crate::durability::start_writeback;
use std::ops::Range;
use std::sync::Arc;

impl NodeCache {
    pub(crate) fn count_unwritten(&self, node: &Node, written: Range<u64>) {
        let throttle = node.fs().throttle();
        let mut unwritten = node.sync_state().unwritten();
        let added = unwritten.add(written);
        if added == 0 {
            return;
        }
        throttle.add(added);
        drop(unwritten);
        throttle.stop_writers_if_full();
        if throttle.is_writeback_due(added) {
            let is_unwritten = |it: &Node| {
                Arc::ptr_eq(it.fs(), node.fs()) && it.sync_state().unwritten_bytes() != 0
            };
            (self.nodes_where(is_unwritten).iter()).for_each(start_writeback);
        }
    }
}
