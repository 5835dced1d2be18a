//! A wire-level NFSv4 client for tests and benchmarks.
//!
//! This crate is internal to nfs4d and has no stable interface. It has three layers:
//!
//! - [`Connection`] carries RPC calls, or any bytes at all.
//! - [`Client`] holds a client ID and hides the minor version. Its short calls cover file work,
//!   and [`op`] builds the operations for any other COMPOUND.
//! - [`OpenOwner`] and [`LockOwner`] keep seqids and stateids.
//!
//! Nothing is cached, retried or renewed behind the caller's back.
//!
//! ```no_run
//! use nfs4_client::{Client, ClientOptions, Open, Outcome};
//! use nfs4_wire::{Stability, Status};
//!
//! # async fn example(server: std::net::SocketAddr) -> nfs4_client::Result<()> {
//! let client = Client::connect(server, ClientOptions::minor(1)).await?;
//! let root = client.root().await?;
//! let mut owner = client.open_owner("editor");
//! let file = owner.open(&root, "notes", Open::write().create(0o644)).await?;
//! client.write(&file.handle, file.stateid, 0, "hello", Stability::FileSync).await?;
//! owner.close(&file).await?;
//! assert_eq!(client.lookup(&root, "absent").await.status(), Status::NOENT);
//! client.destroy().await
//! # }
//! ```

mod callback;
mod client;
mod connection;
mod dial;
mod error;
mod establish;
mod files;
mod lock_owner;
pub mod op;
mod open;
mod open_owner;
mod outbox;
mod reply;
mod seqid;
mod session;
mod transport;

pub use callback::{CALLBACK_PROGRAM, Callback, CallbackListener, Callbacks};
pub use client::Client;
pub use connection::Connection;
pub use dial::ConnectOptions;
pub use error::{Error, Outcome, Result};
pub use establish::ClientOptions;
pub use files::Entry;
pub use lock_owner::LockOwner;
pub use open::{Open, OpenFile};
pub use open_owner::OpenOwner;
pub use reply::Reply;
pub use session::{Session, Slot};
pub use transport::PendingReply;
