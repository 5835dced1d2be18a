//! Failover groups on a real etcd. Each test has a network of its own, made of namespaces.

mod etcd;
mod etcd_authentication;
mod faults;
mod formats;
mod group;
mod handover;
mod logs;
mod machine;
mod move_state;
mod network;
mod roles;
