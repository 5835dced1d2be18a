//! Holding writers back while a file system has too much unwritten data.

use super::Exports;
use crate::fs::Node;

impl Exports {
    /// Whether writers to this file's file system have to [wait](Self::wait_for_room).
    pub fn is_congested(&self, node: &Node) -> bool {
        node.fs().throttle().is_congested()
    }

    /// Waits, without holding a thread, until more may be written to this file's file system.
    pub async fn wait_for_room(&self, node: &Node) {
        node.fs().throttle().wait_for_room().await;
    }

    /// The bytes that count against the watermarks of this file's file system.
    pub fn unwritten_bytes(&self, node: &Node) -> u64 {
        node.fs().throttle().unwritten()
    }

    /// The same for all file systems together.
    pub fn all_unwritten_bytes(&self) -> u64 {
        let filesystems = self.filesystems.live();
        filesystems.iter().map(|it| it.throttle().unwritten()).sum()
    }
}
