//! Tests that see the server as its clients and its administrator do. There is a folder for each subject.

mod administration;
mod audit;
mod clients;
mod durability;
mod exports;
#[cfg(feature = "etcd")]
mod failover;
mod handles;
mod in_process;
mod isolation;
mod local_programs;
mod operations;
mod recovery;
mod rpc;
mod security;
mod state;
mod storage;
