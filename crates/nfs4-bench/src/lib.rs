//! Benchmarks, and the baselines that they are compared with.
//!
//! This crate is internal to nfs4d and has no stable interface.

pub mod baselines;
pub mod connect;
pub mod data_path;
pub mod global_mutex;
pub mod interrupt;
pub mod latency;
pub mod metadata;
pub mod opentest;
mod poll;
pub mod scale;
pub mod scratch;
pub mod servers;
pub mod usage;
