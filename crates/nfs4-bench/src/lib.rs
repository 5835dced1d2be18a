//! Benchmarks, and the baselines that they are compared with.
//!
//! This crate is internal to nfs4d and has no stable interface.

pub mod global_mutex;
pub mod latency;
pub mod opentest;
pub mod scratch;
pub mod servers;
