//! Internal to nfs4d: a wire-level NFSv4 client for tests and benchmarks.
