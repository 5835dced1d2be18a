//! Failover groups on a real etcd. Each test has a network of its own, made of namespaces.

mod access;
mod etcd;
mod faults;
mod machine;
mod moving;
mod network;
mod roles;
mod site;
