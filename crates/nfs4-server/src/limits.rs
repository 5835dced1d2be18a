//! Bounds on what one request or connection may cost.

/// The most that one READ or WRITE carries.
pub(crate) const PAYLOAD_BYTES: usize = 1 << 20;

/// The largest request or reply: a payload, and room for the operations around it.
pub(crate) const RECORD_BYTES: usize = PAYLOAD_BYTES + (64 << 10);

/// A COMPOUND's tag comes back in its reply, and stays in the reply cache.
pub(crate) const TAG_BYTES: usize = 1024;

/// The most operations in a 4.0 COMPOUND. Sessions negotiate their own.
pub(crate) const OPERATIONS: u32 = 1024;

/// With this many requests unanswered, a connection is not read.
pub(crate) const REQUESTS_PER_CONNECTION: usize = 2048;

/// With this many bytes of unanswered requests and unsent replies, a connection is not read.
pub(crate) const BUFFERED_BYTES_PER_CONNECTION: usize = 64 << 20;

/// The most threads that wait for one file system, on a machine with few cores.
pub(crate) const WORKERS_PER_FILE_SYSTEM: usize = 64;
