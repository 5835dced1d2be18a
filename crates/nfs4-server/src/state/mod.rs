//! The server's side of the state manager.

pub(crate) mod backend;
pub(crate) mod convert;
pub(crate) mod descriptors;
pub(crate) mod host;
pub(crate) mod inode_filter;
pub(crate) mod lock_mirror;
pub(crate) mod pins;
pub(crate) mod removed_in_grace;
pub(crate) mod sweeper;
pub(crate) mod unavailable;
