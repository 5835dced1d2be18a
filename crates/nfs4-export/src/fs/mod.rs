//! Local file systems, and what each of them offers.

mod atime;
mod backing;
mod capabilities;
mod case;
mod deferred_drop;
mod format;
mod hold;
mod mergerfs;
pub(crate) mod page_cache;
mod properties;
mod sweep;

pub(crate) use atime::AtimeOption;
pub use capabilities::Capabilities;
pub(crate) use deferred_drop::{DeferredDrop, OnDisk};
pub(crate) use format::{CtimeKind, FsType};
pub use hold::OpenAccess;
pub(crate) use hold::OpenState;
pub(crate) use properties::FsProperties;

pub(crate) fn kernel_version() -> (u32, u32) {
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    let mut numbers = release
        .split(|c: char| !c.is_ascii_digit())
        .map(|part| part.parse().unwrap_or(0));
    (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
}
