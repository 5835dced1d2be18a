//! Moving file data: pooled buffers, pipes for splicing, and holes. The pools are lock-free.

mod buffers;
mod holes;
mod pipes;

pub(crate) use buffers::Buffer;
pub(crate) use holes::{CHUNK, Step, are_hidden, clear, copy_through_memory, next_data, next_hole};
pub(crate) use pipes::Pipes;
pub use pipes::Spliced;
