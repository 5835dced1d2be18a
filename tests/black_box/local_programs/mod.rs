//! Clients and local programs that use the same files.

mod change_attribute;
pub mod locks;
pub mod open_files;
