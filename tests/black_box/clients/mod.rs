//! Client IDs, sessions, slots and leases.

mod courtesy;
mod sessions;
mod setclientid;
mod slots;
