//! Channel attributes (RFC 8881 section 18.36.3), and the arguments and results that sessions keep.

use super::{ConnectionId, Error, Result, SessionId};

/// An RPC call with empty credentials that carries a COMPOUND of one SEQUENCE.
const SMALLEST_REQUEST: u32 = 88;
/// The reply to that call.
const SMALLEST_RESPONSE: u32 = 80;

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
    /// The number of slots, until the server [adds more](crate::Slot::add_slots).
    pub max_requests: u32,
}

impl ChannelAttrs {
    pub(crate) fn check_usable(self) -> Result<Self> {
        if self.max_request_size < SMALLEST_REQUEST || self.max_response_size < SMALLEST_RESPONSE {
            return Err(Error::TooSmall);
        }
        Ok(self)
    }

    /// The attributes to grant a fore channel: these, up to `limits`, and at least one slot.
    pub(crate) fn grant(mut self, limits: &Self) -> Result<Self> {
        if self.max_operations == 0 {
            return Err(Error::TooSmall);
        }
        self.max_request_size = self.max_request_size.min(limits.max_request_size);
        self.max_response_size = self.max_response_size.min(limits.max_response_size);
        self.max_response_size_cached = self
            .max_response_size_cached
            .min(limits.max_response_size_cached);
        self.max_operations = self.max_operations.min(limits.max_operations);
        self.max_requests = self.max_requests.min(limits.max_requests).max(1);
        self.check_usable()
    }
}

/// The result of CREATE_SESSION.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SessionCreated {
    /// `csr_sessionid`.
    pub session: SessionId,
    /// `csr_sequence`.
    pub sequence: u32,
    /// `csr_fore_chan_attrs`.
    pub fore: ChannelAttrs,
    /// `csr_back_chan_attrs`.
    pub back: ChannelAttrs,
    /// `CREATE_SESSION4_FLAG_CONN_BACK_CHAN`.
    pub back_channel: bool,
}

/// The arguments of SEQUENCE, and facts about its request.
#[derive(Clone, Copy, Debug)]
pub struct Sequence {
    /// `sa_sessionid`.
    pub session: SessionId,
    /// `sa_sequenceid`.
    pub sequence: u32,
    /// `sa_slotid`.
    pub slot: u32,
    /// `sa_highest_slotid`.
    pub highest_slot: u32,
    /// `sa_cachethis`.
    pub cache_this: bool,
    /// The connection that carried the request. It becomes bound to the session.
    pub connection: ConnectionId,
    /// The request's size in bytes, with its RPC header.
    pub request_size: usize,
    /// The number of operations, with SEQUENCE.
    pub operations: usize,
    /// Equal for a request and its retry. It should cover the caller and the operations after
    /// SEQUENCE, but not the xid, the tag or SEQUENCE's own arguments, which a retry may change.
    pub digest: u64,
}

/// `SEQUENCE4resok`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SequenceResult {
    /// `sr_sessionid`.
    pub session: SessionId,
    /// `sr_sequenceid`.
    pub sequence: u32,
    /// `sr_slotid`.
    pub slot: u32,
    /// `sr_highest_slotid`.
    pub highest_slot: u32,
    /// `sr_target_highest_slotid`.
    pub target_highest_slot: u32,
    /// `sr_status_flags`.
    pub status_flags: u32,
}

impl Sequence {
    #[inline]
    pub(crate) fn check_limits(&self, limits: &ChannelAttrs, slots: u32) -> Result<()> {
        if self.operations > limits.max_operations as usize {
            Err(Error::TooManyOps)
        } else if self.request_size > limits.max_request_size as usize {
            Err(Error::ReqTooBig)
        } else if self.slot >= slots {
            Err(Error::BadSlot)
        } else if self.cache_this && limits.max_response_size_cached < SMALLEST_RESPONSE {
            Err(Error::RepTooBigToCache)
        } else {
            Ok(())
        }
    }
}
