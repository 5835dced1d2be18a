//! Tests of the export's public interface, on temporary directories.

mod change;
mod create;
mod credentials;
mod data;
mod descriptors;
mod disk;
mod durability;
mod entries;
mod fixture;
mod handles;
mod readdir;
mod state_dir;
