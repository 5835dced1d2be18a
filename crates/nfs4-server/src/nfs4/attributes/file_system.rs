//! The attributes that describe a whole file system, and cost system calls.

use nfs4_export::{Capabilities, Error, Exports, FsUsage, MayWait, Node};
use nfs4_wire::{Bitmap, attr};

use super::supported::OF_USAGE;

const OF_CAPABILITIES: Bitmap = Bitmap::of(&[
    attr::LINK_SUPPORT,
    attr::SYMLINK_SUPPORT,
    attr::CANSETTIME,
    attr::CASE_INSENSITIVE,
    attr::CASE_PRESERVING,
    attr::HOMOGENEOUS,
    attr::MAXFILESIZE,
    attr::MAXLINK,
    attr::NO_TRUNC,
    attr::TIME_DELTA,
]);

/// Each field is fetched only if one of its attributes was asked for.
#[derive(Default)]
pub(crate) struct FsAttributes {
    pub(super) usage: Option<FsUsage>,
    pub(super) capabilities: Option<Capabilities>,
}

impl FsAttributes {
    pub(crate) const ATTRIBUTES: Bitmap = OF_USAGE.union(OF_CAPABILITIES);

    pub(crate) fn fetch(
        exports: &Exports,
        node: &Node,
        wanted: Bitmap,
        may_wait: MayWait,
    ) -> Result<Self, Error> {
        let mut fetched = Self::default();
        if wanted.intersects(OF_USAGE) {
            fetched.usage = Some(exports.usage(node, may_wait)?);
        }
        if wanted.intersects(OF_CAPABILITIES) {
            fetched.capabilities = Some(exports.capabilities(node, may_wait));
        }
        Ok(fetched)
    }
}
