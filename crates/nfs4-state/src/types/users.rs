//! The users who were permitted an open or a delegation.

use std::net::IpAddr;

use super::{Modes, Permitted};
use crate::sync::Arc;

/// One open owner can stand for all of a client's users. Users beyond this many are not noted.
const MOST_USERS: usize = 64;

/// A user whom the server has permitted an OPEN. The manager only keeps it, and gives it back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OpenedBy {
    /// The user.
    pub user: u32,
    /// The export that the file was reached through.
    pub export: u64,
    /// Where the request came from.
    pub address: IpAddr,
}

/// The users of one open or delegation, each with the access that it was permitted.
#[derive(Clone, Default)]
pub(crate) struct Users {
    each: smallvec::SmallVec<[(OpenedBy, Modes); 1]>,
    token: Option<Arc<()>>,
}

impl Users {
    pub(crate) fn add(&mut self, by: OpenedBy, access: Modes) {
        if let Some((_, known)) = self.each.iter_mut().find(|(it, _)| *it == by) {
            *known = *known | access;
        } else if self.each.len() < MOST_USERS {
            self.each.push((by, access));
        }
    }

    pub(crate) fn keep(&mut self, token: Option<Arc<()>>) {
        self.token = token.or(self.token.take());
    }

    pub(crate) fn narrow(&mut self, access: Modes) {
        for (_, permitted) in &mut self.each {
            *permitted = *permitted & access;
        }
    }

    pub(crate) fn access_of(&self, user: u32) -> Modes {
        let own = self.each.iter().filter(|(by, _)| by.user == user);
        own.fold(Modes::NONE, |all, &(_, access)| all | access)
    }

    /// In ascending order, each once.
    pub(crate) fn ids(&self) -> Vec<u32> {
        let mut ids = Vec::from_iter(self.each.iter().map(|(by, _)| by.user));
        ids.sort_unstable();
        ids.dedup();
        ids
    }

    pub(crate) fn permitted(&self) -> impl Iterator<Item = Permitted> {
        (self.each.iter()).map(|&(by, access)| Permitted::new(by.user, access))
    }

    /// The union of the access that the users are `allowed` now. State with no users keeps all
    /// access.
    pub(crate) fn allowed(&self, allowed: impl Fn(&OpenedBy) -> Modes) -> Modes {
        let each = self.each.iter().map(|(by, _)| allowed(by));
        each.reduce(|all, one| all | one).unwrap_or(Modes::BOTH)
    }
}
