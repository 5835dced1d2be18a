//! What the server needs from the process and the machine: threads, the clock, memory and the log.

pub(crate) mod clock;
pub(crate) mod escape;
pub(crate) mod log_limit;
pub(crate) mod memory;
pub(crate) mod process;
pub(crate) mod random;
pub(crate) mod thread_limit;
pub(crate) mod workers;

pub(crate) use escape::Escaped;

pub(crate) use crate::limited;
