//! The state manager through its public API, under a virtual clock.

mod concurrency;
mod delegations;
mod directory_delegations;
mod early_grace;
mod exchange_id;
mod expiry;
mod fair_shares;
mod fixture;
mod leases;
mod lock_waiters;
mod locks;
mod long_work;
mod model;
mod opens;
mod random;
mod random_grace;
mod read_write;
mod recovery;
mod requester;
mod revocation;
mod seeded;
mod seqids;
mod sessions;
mod setclientid;
mod short_delegations;
