//! The RPCSEC_GSS contexts that clients have made.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use dashmap::DashMap;
use nfs4_gss::{Accepted, Seen, Window};
use nfs4_state::Time;
use nix::unistd::User;
use parking_lot::Mutex;

use crate::name_service;
use crate::runtime::{Escaped, clock, limited, random};

/// An idle context can be dropped, since a client makes a new one when it finds its own gone.
const IDLE_TIMEOUT: Duration = Duration::from_secs(3600);

pub(crate) struct LocalUser {
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    pub(crate) groups: Vec<u32>,
}

impl LocalUser {
    /// Blocks on the name service.
    fn named(name: &str) -> io::Result<Option<Self>> {
        let Some(user) = User::from_name(name)? else {
            return Ok(None);
        };
        Ok(Some(Self {
            uid: user.uid.into(),
            gid: user.gid.into(),
            groups: name_service::all_groups(&user)?,
        }))
    }
}

pub(crate) struct GssContext {
    pub(crate) handle: [u8; 16],
    pub(crate) mechanism: nfs4_gss::Context,
    pub(crate) principal: String,
    pub(crate) server_principal: String,
    /// A principal without a local user is anonymous.
    pub(crate) user: Option<LocalUser>,
    window: Mutex<Window>,
    /// The address that created the context.
    peer: IpAddr,
    expires: Time,
    /// The last use. It is in seconds, so that most requests need not write it.
    used: AtomicU64,
}

impl GssContext {
    pub(crate) fn note_sequence(&self, number: u32) -> Seen {
        self.window.lock().record(number)
    }

    /// Returns whether the context is still valid.
    pub(crate) fn note_use(&self) -> bool {
        let now = clock::now();
        if self.used.load(Relaxed) != now.as_millis() / 1000 {
            self.used.store(now.as_millis() / 1000, Relaxed);
        }
        now < self.expires
    }

    fn usage(&self) -> Usage<'_> {
        Usage::new(self.peer, &self.principal, self.last_use())
    }

    fn last_use(&self) -> Time {
        Time::from_millis(self.used.load(Relaxed) * 1000)
    }
}

pub(crate) struct Contexts {
    by_handle: DashMap<[u8; 16], Arc<GssContext>>,
    limit: usize,
}

impl Contexts {
    pub(super) fn new(limit: usize) -> Self {
        let by_handle = DashMap::new();
        Self { by_handle, limit }
    }

    pub(crate) fn get(&self, handle: &[u8]) -> Option<Arc<GssContext>> {
        self.by_handle.get(handle).map(|it| Arc::clone(&it))
    }

    /// Blocks on the name service. At the limit, evicts another context.
    pub(crate) fn add(&self, accepted: Accepted, peer: IpAddr) -> io::Result<Arc<GssContext>> {
        let now = clock::now();
        let (handle, name) = (random::bytes()?, accepted.local_name.as_deref());
        let context = Arc::new(GssContext {
            handle,
            user: name.map(LocalUser::named).transpose()?.flatten(),
            mechanism: accepted.context,
            principal: accepted.principal,
            server_principal: accepted.server_principal,
            window: Mutex::default(),
            peer,
            expires: now + accepted.lifetime,
            used: AtomicU64::new(now.as_millis() / 1000),
        });
        if self.by_handle.len() >= self.limit {
            self.make_room(&context);
        }
        self.by_handle.insert(context.handle, Arc::clone(&context));
        Ok(context)
    }

    fn make_room(&self, new: &GssContext) {
        let all: Vec<_> = self.by_handle.iter().map(|it| Arc::clone(&it)).collect();
        let uses: Vec<_> = all.iter().map(|it| it.usage()).collect();
        if let Some(context) = context_to_evict(&uses, new.usage()).map(|index| &all[index]) {
            self.remove(&context.handle);
            limited!(
                warn,
                "forgot a Kerberos context of {} at {}, who holds the most; see the limit `contexts`",
                Escaped(context.principal.as_bytes()),
                context.peer
            );
        }
    }

    pub(crate) fn remove(&self, handle: &[u8; 16]) {
        self.by_handle.remove(handle);
    }

    pub(crate) fn expire(&self) {
        let now = clock::now();
        self.by_handle
            .retain(|_, context| now < context.expires.min(context.last_use() + IDLE_TIMEOUT));
    }
}

#[derive(Clone, Copy, derive_more::Constructor)]
struct Usage<'a> {
    peer: IpAddr,
    principal: &'a str,
    last_use: Time,
}

/// The idlest context of the address or principal that holds the most. Within an address, the
/// principal that holds the most loses first.
fn context_to_evict(held: &[Usage<'_>], new: Usage<'_>) -> Option<usize> {
    let (mut peers, mut principals) = (HashMap::new(), HashMap::new());
    for usage in held.iter().chain([&new]) {
        *peers.entry(usage.peer).or_insert(0) += 1;
        *principals.entry(usage.principal).or_insert(0) += 1;
    }
    (0..held.len()).max_by_key(|&index| {
        let usage = held[index];
        let (of_peer, of_principal): (usize, _) = (peers[&usage.peer], principals[usage.principal]);
        let most = of_peer.max(of_principal);
        (most, of_principal, Reverse(usage.last_use))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn usage((host, principal, last_use): (u8, &str, u64)) -> Usage<'_> {
        let peer = [10, 0, 0, host].into();
        Usage::new(peer, principal, Time::from_millis(last_use))
    }

    #[test]
    fn the_address_or_principal_that_holds_the_most_loses_its_idlest() {
        let new = usage((1, "quiet", 9));
        let one_address = [(1, "quiet", 0), (2, "a", 3), (2, "b", 2), (2, "c", 4)];
        assert_eq!(context_to_evict(&one_address.map(usage), new), Some(2));
        let one_principal = [(1, "quiet", 0), (2, "a", 3), (3, "a", 2), (4, "a", 4)];
        assert_eq!(context_to_evict(&one_principal.map(usage), new), Some(2));
    }
}
