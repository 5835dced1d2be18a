//! ONC RPC over TCP.

mod connection;
mod inbox;
mod listener;
mod outbox;
mod rpc;

pub(crate) use connection::Connection;
pub(crate) use listener::accept_connections;
pub use listener::listen;
