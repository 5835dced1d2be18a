//! Keeping an exclusive create's verifier in times that need no SETATTR afterwards.

use super::*;
use crate::sys::{CtimeKind, SECOND};
use std::hash::Hasher;

/// How far atime and mtime may lie before the creation, in nanoseconds. They hold 46 bits.
const SPANS: [u64; 2] = [SECOND, SECOND / 10_000];

/// A hash of a verifier, which is kept in the last digits of a new file's times.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HashedVerifier(u64);

impl HashedVerifier {
    /// It lasts until the file is used, so it covers the client and its boot too: Linux makes a
    /// verifier of its uptime and a process ID. Gives `None` where the file clock is coarse, since
    /// the next write would take mtime back.
    pub fn new(
        directory: &Node,
        verifier: [u8; 8],
        (client, boot): (&[u8], [u8; 8]),
    ) -> Option<Self> {
        if directory.fs().properties().ctime != CtimeKind::Fine {
            return None;
        }
        let mut hasher = siphasher::sip::SipHasher13::new();
        for part in [&verifier[..], &boot, client] {
            hasher.write(part);
        }
        Some(Self(hasher.finish()))
    }

    fn remainders(self) -> [u64; 2] {
        [self.0 % SPANS[0], self.0 / SPANS[0] % SPANS[1]]
    }

    /// The latest atime and mtime that hold it, and are not in the future.
    pub(super) fn times(self) -> [Timestamp; 2] {
        let (now, remainders) = (sys::now().as_nanoseconds(), self.remainders());
        std::array::from_fn(|i| {
            let time = now.saturating_sub(remainders[i]) / SPANS[i] * SPANS[i] + remainders[i];
            Timestamp {
                seconds: (time / SECOND) as i64,
                nanoseconds: (time % SECOND) as u32,
            }
        })
    }

    pub(super) fn is_in(self, status: &Statx) -> bool {
        let times = [status.stx_atime, status.stx_mtime];
        std::array::from_fn(|i| u64::from(times[i].tv_nsec) % SPANS[i]) == self.remainders()
    }
}
