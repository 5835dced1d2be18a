//! Internal to nfs4d: failover groups, coordinated through etcd.

#![cfg(feature = "etcd")]

pub mod group;
pub mod store;
