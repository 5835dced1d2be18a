//! Opening a cached file for I/O, once there is room for the descriptor.

use super::NodeCache;
use crate::error::{Error, Result};
use crate::fs::{Descriptor, Node, Opener};
use crate::instruments::run_hook;
use std::sync::Arc;

impl NodeCache {
    /// The file's descriptor, able to read, and with `write` to write as well.
    pub(crate) fn descriptor(&self, node: &Node, write: bool) -> Result<Arc<Descriptor>> {
        match node.descriptors().cached(write) {
            Some(current) => Ok(current),
            None => self.opener(node)?.open(write),
        }
    }

    pub(crate) fn writer(&self, node: &Node) -> Result<Arc<Descriptor>> {
        let writer = self.shared_writer(node)?;
        node.require_writable_mount()?;
        Ok(writer)
    }

    fn shared_writer(&self, node: &Node) -> Result<Arc<Descriptor>> {
        let descriptors = node.descriptors();
        if let Some(writer) = descriptors.cached_writer() {
            return Ok(writer);
        }
        let opener = self.opener(node)?;
        if let Some(writer) = descriptors.cached_writer() {
            return Ok(writer);
        }
        match opener.open(true) {
            Err(Error::Access) => opener.open_write_only(),
            opened => opened,
        }
    }

    fn opener<'a>(&self, node: &'a Node) -> Result<Opener<'a>> {
        self.make_room_to_open(node)?;
        run_hook!(node.fs(), Open { file: node.key() })?;
        Ok(Opener::of(node))
    }
}
