//! Stateids: their layout, their special values and their seqids (RFC 8881 section 8.2).

use std::cmp::Ordering;

use super::{ClientId, Error, Result};
use crate::sync::Arc;

/// `stateid4`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StateId {
    /// Counts the changes to the state.
    pub seqid: u32,
    /// Names the state.
    pub other: [u8; 12],
}

impl StateId {
    /// For I/O without an open.
    pub const ANONYMOUS: Self = Self::special(0, 0);
    /// Like [`ANONYMOUS`](Self::ANONYMOUS), but a READ ignores share reservations.
    pub const BYPASS: Self = Self::special(u32::MAX, 0xff);
    /// Stands for the COMPOUND's current stateid, which the server substitutes itself.
    pub const CURRENT: Self = Self::special(1, 0);
    /// Never valid.
    pub const INVALID: Self = Self::special(u32::MAX, 0);

    const fn special(seqid: u32, byte: u8) -> Self {
        let other = [byte; 12];
        Self { seqid, other }
    }

    #[inline]
    pub(crate) fn is_special(self) -> bool {
        self == Self::ANONYMOUS || self == Self::BYPASS
    }

    #[inline]
    pub(crate) fn new(client: ClientId, serial: Serial, seqid: u32) -> Self {
        let mut other = [0; 12];
        other[..8].copy_from_slice(&client.0.to_be_bytes());
        other[8..].copy_from_slice(&serial.to_be_bytes());
        Self { seqid, other }
    }

    /// The client and serial number that an ordinary stateid names.
    #[inline]
    pub(crate) fn parse(&self) -> Result<(ClientId, Serial)> {
        if self.other == Self::ANONYMOUS.other || self.other == Self::BYPASS.other {
            return Err(Error::BadStateId);
        }
        let [client @ .., a, b, c, d] = self.other;
        let client = ClientId(u64::from_be_bytes(client));
        Ok((client, Serial::from_be_bytes([a, b, c, d])))
    }

    /// Compares seqids across wraparound. With sessions, zero means whichever is current.
    #[inline]
    pub(crate) fn check_seqid(&self, current: u32, uses_sessions: bool) -> Result<()> {
        if uses_sessions && self.seqid == 0 {
            return Ok(());
        }
        match self.seqid.wrapping_sub(current).cast_signed().cmp(&0) {
            Ordering::Equal => Ok(()),
            Ordering::Less => Err(Error::OldStateId),
            Ordering::Greater => Err(Error::BadStateId),
        }
    }
}

/// Names a stateid, of any kind, within its client.
pub(crate) type Serial = u32;

/// The name of an open owner or a lock owner, within its client.
pub(crate) type OwnerName = Arc<[u8]>;

/// Seqids wrap to one, not zero (RFC 7530 section 9.1.3).
pub(crate) fn next_seqid(seqid: u32) -> u32 {
    seqid.checked_add(1).unwrap_or(1)
}

/// A 4.0 request's place in its owner's order. A bare `u32` converts into one with no digest or xid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seqid {
    /// The seqid on the wire.
    pub number: u32,
    /// A hash of all that the request asks. Only a request with the same digest is a retry.
    pub digest: u64,
    /// The RPC xid. Only this tells libnfs's retry of a failed request from a new attempt.
    pub xid: u32,
}

impl From<u32> for Seqid {
    fn from(number: u32) -> Self {
        Self {
            number,
            digest: 0,
            xid: 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn seqids_wrap_past_zero_and_keep_their_order() {
        let with = |seqid| StateId::new(ClientId(1), 1, seqid);
        assert_eq!(next_seqid(u32::MAX), 1);
        assert_eq!(with(u32::MAX).check_seqid(1, false), Err(Error::OldStateId));
        assert_eq!(with(1).check_seqid(u32::MAX, false), Err(Error::BadStateId));
    }
}
