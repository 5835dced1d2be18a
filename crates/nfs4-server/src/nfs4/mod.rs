//! The NFSv4 program.

mod attributes;
pub(crate) mod compound;
pub(crate) mod copies;
pub(crate) mod effects;
pub(crate) mod exports;
mod ops;
pub(crate) mod service;
