mod flush;
mod group_commit;
mod sync_method;

pub use flush::Flush;
pub(crate) use group_commit::SYNC_JOBS;
