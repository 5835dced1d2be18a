//! File attributes, between their wire form and the export's.

mod decode;
mod encode;
mod sets;

pub(crate) use decode::{applied_bitmap, decode};
pub(crate) use encode::Facts;
pub(crate) use sets::{EXCLUSIVE_CREATE, OF_USAGE, WRITE_ONLY, readable, supported};
