//! Reporting on the descriptors and pins in use.

use super::Exports;
use crate::cache::DescriptorShortage;

impl Exports {
    /// How many descriptors are cached or pinned.
    pub fn open_descriptors(&self) -> usize {
        self.context.budget().descriptors()
    }

    /// How many more files can be [pinned](crate::Node::pin) for state that has been granted.
    pub fn pins_left(&self) -> usize {
        self.context.budget().pins_left()
    }

    /// Call it about once a second. It finds out whose files to evict first, and tells whether
    /// descriptors have run short since the last call.
    pub fn review_descriptors(
        &self,
        has_lapsed: impl Fn(u64) -> bool,
    ) -> Option<DescriptorShortage> {
        self.cache.review(&self.filesystems, has_lapsed)
    }
}
