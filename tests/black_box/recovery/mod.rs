//! Restarts, the grace period, reclaims and the state directory.

mod client_records;
mod early_grace;
mod reclaim;
mod restart;
mod stop_record;
