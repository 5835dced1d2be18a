//! Server-side copies, and those that go on after their COPY has been answered (RFC 7862 section 4).

mod background;
mod offloads;
mod transfer;

pub(crate) use background::{CopyRequest, OffloadEnd, run};
pub(crate) use offloads::{Offload, Offloads};
pub(crate) use transfer::Transfer;
