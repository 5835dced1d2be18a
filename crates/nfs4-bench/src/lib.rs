//! Internal to nfs4d: benchmarks and their baselines.
