//! From the arguments to the settings of a server.

pub mod exports;
pub mod security;
pub mod state_dir;
