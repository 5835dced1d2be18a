//! The commands other than `serve`.

pub mod generate;
pub mod listings;
pub mod manage;
pub mod probe;
pub mod top;
