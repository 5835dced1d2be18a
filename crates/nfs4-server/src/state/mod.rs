//! The server's side of the state manager: the descriptors, pins and local locks that state needs.
//!
//! `host.rs` has the data that the server attaches to files, delegations and clients; start there.
//! Each file's data has locks of its own, and the sweeper's queues are lock-free.

mod backend;
mod client_names;
pub(crate) mod convert;
pub(crate) mod descriptors;
mod directories;
mod file_names;
mod host;
mod inode_filter;
mod lock_mirror;
mod pins;
mod removed_in_grace;
mod sweeper;
mod unavailable;

pub(crate) use backend::Backend;
pub(crate) use client_names::{show_client, show_users};
pub(crate) use directories::SeenChanges;
pub(crate) use file_names::show_file;
pub(crate) use host::{CachedReply, ClientChannel, DelegationData, FileData, ServerHost, State};
pub(crate) use inode_filter::InodeFilter;
pub(crate) use lock_mirror::LockMirror;
pub(crate) use pins::{LockAttempt, PinAccounts, RemovedPin};
pub(crate) use removed_in_grace::RemovedInGrace;
pub(crate) use sweeper::DescriptorSweeper;
pub(crate) use unavailable::UncheckedOpen;
