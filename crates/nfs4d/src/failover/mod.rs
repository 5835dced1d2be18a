//! `nfs4d serve --etcd`: a supervisor that stands by, and runs the server while it is elected.
//!
//! The server is a process of its own, so that the kernel can end it at its deadline whatever it
//! is doing, and so that the supervisor can keep the privileges that the hooks need.

mod connect;
mod front;
mod handover;
mod hooks;
mod move_state;
mod server_process;
mod supervised;
mod supervisor;
mod term;

pub use move_state::move_state;
pub use supervised::Supervised;
pub use supervisor::supervise;
