//! The limits of a session's channels, and how they are agreed (RFC 8881 section 18.36.3).

use crate::{Error, Result};

/// An RPC call with empty credentials that carries a COMPOUND of one SEQUENCE.
const SMALLEST_REQUEST: u32 = 88;
/// The reply to that call.
pub(crate) const SMALLEST_RESPONSE: u32 = 80;

/// `channel_attrs4`, less header padding and RDMA. Sizes are in bytes and include the RPC header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChannelAttrs {
    /// The largest request.
    pub max_request_size: u32,
    /// The largest reply.
    pub max_response_size: u32,
    /// The largest reply that is cached.
    pub max_response_size_cached: u32,
    /// The most operations in one COMPOUND.
    pub max_operations: u32,
    /// The number of slots.
    pub max_requests: u32,
}

impl ChannelAttrs {
    pub(crate) fn check_usable(self) -> Result<Self> {
        if self.max_request_size < SMALLEST_REQUEST || self.max_response_size < SMALLEST_RESPONSE {
            return Err(Error::TooSmall);
        }
        Ok(self)
    }

    /// What a fore channel is granted: what it asked for, up to `limits`, and at least one slot.
    pub(crate) fn grant(self, limits: &Self) -> Result<Self> {
        if self.max_operations == 0 {
            return Err(Error::TooSmall);
        }
        Self {
            max_request_size: self.max_request_size.min(limits.max_request_size),
            max_response_size: self.max_response_size.min(limits.max_response_size),
            max_response_size_cached: self
                .max_response_size_cached
                .min(limits.max_response_size_cached),
            max_operations: self.max_operations.min(limits.max_operations),
            max_requests: self.max_requests.min(limits.max_requests).max(1),
        }
        .check_usable()
    }
}
