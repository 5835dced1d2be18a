//! The exports table: options, client rules, paths, mounts, referrals and reloads.

mod exports_file;
mod mounts;
mod name_service;
pub mod namespace;
mod options;
mod paths;
mod referrals;
