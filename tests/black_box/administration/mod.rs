//! The command line, the commands for a running server, monitoring, limits and systemd.

mod command_line;
pub mod commands;
pub mod limits;
pub mod monitoring;
pub mod service_manager;
