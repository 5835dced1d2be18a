//! A file handle leads to its own file, or is stale.

mod unstable_inodes;
mod validity;
mod without_root;
