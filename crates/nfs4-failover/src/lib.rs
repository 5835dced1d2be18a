//! Internal to nfs4d: failover groups, coordinated through etcd.

#![cfg(feature = "etcd")]

pub mod election;
pub mod error;
pub mod etcd;
pub mod store;
#[cfg(test)]
mod tests;
