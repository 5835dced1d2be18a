//! The library behind `nfs4-bench` and `opentest`. Each of [`data_path`], [`metadata`], [`scale`]
//! and [`opentest`] is one family of benchmarks, and [`servers`] starts the servers that they
//! measure.
//!
//! This crate is internal to nfs4d and has no stable interface.

pub mod baselines;
pub mod connect;
pub mod data_path;
mod delegation;
pub mod latency;
pub mod metadata;
pub mod opentest;
mod poll;
mod retry;
pub mod runtime;
pub mod scale;
pub mod scratch;
pub mod servers;
pub mod usage;
