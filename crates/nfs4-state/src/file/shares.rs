//! The share reservations of one file (RFC 7530 section 9.9), counted so that a check is constant time.

use crate::types::{ClientId, Modes, Share};

/// How many opens and reservations of a file have each bit of a share.
#[derive(Default, PartialEq, Eq)]
struct ShareCounts([u32; 4]);

impl ShareCounts {
    fn add(&mut self, share: Share) {
        for (bit, count) in self.0.iter_mut().enumerate() {
            *count += u32::from(share.index() >> bit & 1);
        }
    }

    fn remove(&mut self, share: Share) {
        for (bit, count) in self.0.iter_mut().enumerate() {
            *count -= u32::from(share.index() >> bit & 1);
        }
    }

    /// Whether `wanted` conflicts with the shares counted here, leaving out one equal to `except`.
    fn conflicts(&self, wanted: Share, except: Share) -> bool {
        let opposed = Share::new(wanted.deny, wanted.access).index();
        self.0.iter().enumerate().any(|(bit, &count)| {
            opposed >> bit & 1 == 1 && count > u32::from(except.index() >> bit & 1)
        })
    }
}

/// The shares of a file's opens and reservations.
#[derive(Default)]
pub(super) struct Shares {
    total: ShareCounts,
    /// Sorted by client.
    by_client: smallvec::SmallVec<[(ClientId, ShareCounts); 1]>,
}

impl Shares {
    fn position(&self, client: ClientId) -> Result<usize, usize> {
        self.by_client.binary_search_by_key(&client, |it| it.0)
    }

    pub(super) fn has_client(&self, client: ClientId) -> bool {
        self.position(client).is_ok()
    }

    #[inline]
    pub(super) fn add(&mut self, client: ClientId, share: Share) {
        let at = self.position(client).unwrap_or_else(|at| {
            self.by_client.insert(at, (client, ShareCounts::default()));
            at
        });
        self.by_client[at].1.add(share);
        self.total.add(share);
    }

    #[inline]
    pub(super) fn remove(&mut self, client: ClientId, share: Share) {
        self.total.remove(share);
        if let Ok(at) = self.position(client) {
            self.by_client[at].1.remove(share);
            if self.by_client[at].1 == ShareCounts::default() {
                // Most files have one client, and `remove` would call `memmove`.
                match at + 1 == self.by_client.len() {
                    true => self.by_client.truncate(at),
                    false => _ = self.by_client.remove(at),
                }
            }
        }
    }

    /// Whether `wanted` conflicts with these shares, leaving out one equal to `except`.
    #[inline]
    pub(super) fn conflicts(&self, wanted: Share, except: Share) -> bool {
        self.total.conflicts(wanted, except)
    }

    /// The clients whose shares conflict with `wanted`.
    pub(super) fn conflicting_clients(&self, wanted: Share) -> Vec<ClientId> {
        let all = self.by_client.iter();
        let opposed = all.filter(|(_, counts)| counts.conflicts(wanted, Share::default()));
        opposed.map(|&(client, _)| client).collect()
    }

    pub(super) fn clients(&self) -> impl Iterator<Item = ClientId> {
        self.by_client.iter().map(|&(client, _)| client)
    }

    /// The union of their access.
    pub(super) fn access(&self) -> Modes {
        let [readers, writers, ..] = self.total.0;
        Modes(u8::from(readers != 0) | u8::from(writers != 0) << 1)
    }

    pub(super) fn are_all_of(&self, client: ClientId) -> bool {
        self.by_client.iter().all(|entry| entry.0 == client)
    }
}
