//! Tests of the export's public interface, on temporary directories.

mod acl;
mod cache;
mod change;
mod create;
mod credentials;
mod delegated_times;
mod dirty_throttle;
mod disk;
mod durability;
mod entries;
mod fixture;
mod handles;
mod lease_fixture;
mod lease_names;
mod lease_opens;
mod local_locks;
mod may_wait;
mod policy;
mod read_write;
mod readdir;
mod spared_calls;
mod state_dir;
