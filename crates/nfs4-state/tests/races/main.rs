//! Races in the real state code, under schedules that shuttle chooses.
//!
//! Where a test names a guard, it was seen to fail with that guard removed.

mod clients;
mod delegations;
mod early_grace;
mod introductions;
mod locks;
mod opens;
mod peer;
mod planned_stop;
mod recorded_files;
mod recovery;
mod server;
