//! Tests against a real etcd. They are ignored by default; `tests/run-privileged` runs them.

mod election;
mod etcd_server;
mod store;
