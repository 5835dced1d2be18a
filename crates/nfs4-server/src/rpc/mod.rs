//! ONC RPC over TCP.

mod accounts;
mod connection;
mod connection_table;
mod dispatch;
mod duplicates;
mod fair_shares;
mod file_systems;
mod gss;
mod inbox;
mod latch;
mod listener;
mod load;
mod outbound;
mod outbox;
mod pending_calls;
mod reply;
pub(crate) mod security;
mod start_tls;
mod timeouts;
mod tls;

pub(crate) use accounts::AddressAccounts;
pub(crate) use connection::Connection;
pub(crate) use connection_table::ConnectionTable;
pub(crate) use duplicates::DuplicateCache;
pub(crate) use gss::Authenticated;
pub(crate) use listener::accept_connections;
pub use listener::listen;
pub(crate) use outbound::Outbound;
pub(crate) use pending_calls::{OpenCount, PendingCalls, PendingReply};
pub(crate) use reply::Reply;
