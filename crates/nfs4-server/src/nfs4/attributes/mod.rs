//! File attributes, between their wire form and the export's.
//!
//! To add an attribute:
//!
//! 1. List it in `supported.rs`, under its minor version. Its number is in `nfs4_wire::attr`.
//! 2. Write its value in `encode.rs`. If the value costs a system call, fetch it only when it is
//!    asked for: in `file_system.rs`, or in `../ops/getattr.rs` and `../ops/readdir.rs`.
//! 3. If clients may set it, add it to `WRITABLE` in `supported.rs`, and read it in `decode.rs`.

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
