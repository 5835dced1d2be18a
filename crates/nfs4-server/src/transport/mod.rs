//! ONC RPC over TCP.

mod accounts;
mod calls;
mod connection;
mod duplicates;
mod fair_shares;
mod file_systems;
mod gss;
mod hangup;
mod inbox;
mod listener;
mod load;
mod outbound;
mod outbox;
mod reply;
mod roster;
mod rpc;
mod stall;
mod start_tls;
mod tls;

pub(crate) use accounts::AddressAccounts;
pub(crate) use calls::{OpenCount, PendingCalls, PendingReply};
pub(crate) use connection::Connection;
pub(crate) use duplicates::DuplicateCache;
pub(crate) use gss::Authenticated;
pub(crate) use listener::accept_connections;
pub use listener::listen;
pub(crate) use outbound::Outbound;
pub(crate) use reply::Reply;
pub(crate) use roster::ConnectionTable;
