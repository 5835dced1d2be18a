//! What the whole process shares: its log, its own threads and its privileges.

pub mod log;
mod log_queue;
pub mod privileges;
pub mod threads;
