//! Restarts, the grace period, reclaims and the state directory.

mod early_grace;
mod reclaim;
mod restart;
