//! Restarts, the grace period, reclaims and the state directory.

mod awaited;
mod client_records;
mod early_grace;
mod exact_grace;
pub mod formats;
mod reclaim;
mod restart;
mod rights;
mod scene;
mod stop_record;
