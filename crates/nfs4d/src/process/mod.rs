//! What the whole process shares: its log, its own threads, its privileges and its program.

pub mod log;
pub mod log_level;
mod log_queue;
pub mod privileges;
pub mod program;
pub mod threads;
