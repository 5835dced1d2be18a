//! `nfs4d serve --etcd`: a supervisor that stands by, and runs the server while it is elected.
//!
//! The server is a process of its own, so that the kernel can end it at its deadline whatever it
//! is doing, and so that the supervisor can keep the privileges that the hooks need.

mod handover;
mod hooks;
mod move_state;
mod proxy;
mod server_process;
mod settings;
mod supervised;
mod supervisor;
mod term;

pub use move_state::move_state;
pub use supervised::Supervised;
pub use supervisor::supervise;
