//! Races in the real state code, under schedules that shuttle chooses.

mod clients;
mod delegations;
mod early_grace;
mod locks;
mod opens;
mod peer;
mod recovery;
mod server;
