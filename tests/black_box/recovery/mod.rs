//! Restarts, the grace period, reclaims and the state directory.

mod client_records;
mod early_grace;
mod exact_grace;
mod reclaim;
mod restart;
mod rights;
mod scene;
mod stop_record;
