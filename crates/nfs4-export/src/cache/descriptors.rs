//! Opening a cached file for I/O, once there is room for the descriptor.

use super::{NodeCache, Result, Wait};
use crate::fs::{BudgetUsage, Descriptor, Node, OpenAccess, Opener};
use crate::instruments::run_hook;
use std::sync::Arc;

impl NodeCache {
    /// The file's descriptor, able to read, and for `Write` to write as well.
    pub(crate) fn descriptor(&self, node: &Node, access: OpenAccess) -> Result<Arc<Descriptor>> {
        let cached = node.descriptors().cached(access);
        cached.map_or_else(|| self.opener(node)?.open(access), Ok)
    }

    pub(crate) fn reader(&self, node: &Node) -> Result<Arc<Descriptor>> {
        self.descriptor(node, OpenAccess::Read)
    }

    /// A descriptor that can write, though perhaps not read.
    pub(crate) fn writer(&self, node: &Node) -> Result<Arc<Descriptor>> {
        let cached = node.descriptors().cached_writer();
        let writer = cached.map_or_else(|| self.opener(node)?.open_writer(), Ok)?;
        node.require_writable_mount()?;
        Ok(writer)
    }

    fn opener<'a>(&self, node: &'a Node) -> Result<Opener<'a>> {
        let suffices = BudgetUsage::is_within_share_to_open;
        self.make_room_until(node.fs(), Wait::allowed(), suffices)?;
        run_hook!(node.fs(), Open { file: node.key() })?;
        Ok(Opener::of(node))
    }
}
