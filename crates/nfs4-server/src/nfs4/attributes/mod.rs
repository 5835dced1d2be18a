//! File attributes, between their wire form and the export's.

mod acl;
mod decode;
mod delegated;
mod encode;
mod file_system;
mod idmap;
mod locations;
mod supported;

pub(crate) use decode::{applied_bitmap, decode, decode_changes};
pub(crate) use delegated::{DelegatedAttributes, delegated_times};
pub(crate) use encode::AttributeSource;
pub(crate) use file_system::FsAttributes;
pub(crate) use idmap::IdMapper;
pub(crate) use locations::{asks_for_location, of_absent};
pub(crate) use supported::{DELEGATED_TIMES, EXCLUSIVE_CREATE, WRITE_ONLY, readable, supported_in};
