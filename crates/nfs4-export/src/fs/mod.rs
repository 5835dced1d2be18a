//! Local file systems, and what each of them offers.

mod acl_storage;
mod atime;
mod backing;
mod budget;
mod capabilities;
mod case;
mod deferred_drop;
mod dirty_throttle;
mod filesystem;
mod location;
mod mergerfs;
mod mount_table;
mod node;
mod properties;
mod table;

pub use budget::PinUse;
pub(crate) use budget::{Budget, BudgetUsage};
pub use capabilities::Capabilities;
pub(crate) use deferred_drop::{DeferredDrop, OnDisk};
pub use dirty_throttle::Watermarks;
pub(crate) use filesystem::{Filesystem, FsContext, holds_ordinary_files};
pub(crate) use location::{InodeLocation, status_at};
pub(crate) use mount_table::{MountTable, Mounts};
pub(crate) use node::{Descriptor, OpenedFile, Opener, SharedSlot, fsync};
pub use node::{Node, Pin};
pub(crate) use table::FilesystemTable;

pub(crate) fn kernel_version() -> (u32, u32) {
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    let mut numbers = release
        .split(|c: char| !c.is_ascii_digit())
        .map(|part| part.parse().unwrap_or(0));
    (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
}
