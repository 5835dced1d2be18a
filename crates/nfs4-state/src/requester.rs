//! Proof that a request has its place in its client's order, in any minor version.

use crate::client::Client;
use crate::owner::Owner;
use crate::sync::Arc;
use crate::{Error, Host, Result, Slot, Time, Turn};

/// The request on whose behalf state changes. `&Slot` and `&Turn` convert into it.
pub enum Caller<'a, H: Host> {
    /// A 4.1 or 4.2 request.
    Session(&'a Slot<H>),
    /// A 4.0 request.
    Turn(&'a Turn<H>),
}

impl<'a, H: Host> Caller<'a, H> {
    /// The client, which the caller has pinned.
    pub(crate) fn client(self) -> &'a Arc<Client<H>> {
        match self {
            Self::Session(slot) => &slot.session.client,
            Self::Turn(turn) => &turn.client,
        }
    }

    /// When the request took its place.
    pub(crate) fn now(self) -> Time {
        match self {
            Self::Session(slot) => slot.now,
            Self::Turn(turn) => turn.now,
        }
    }

    /// Whether the caller may change the state of this 4.0 owner, or with `None` of a later one.
    pub(crate) fn is_owner(self, owner: Option<&Arc<Owner<H>>>) -> bool {
        match self {
            Self::Session(_) => true,
            Self::Turn(turn) => owner.is_some_and(|owner| Arc::ptr_eq(owner, &turn.owner)),
        }
    }

    /// In 4.0, the record of the lock owner that has joined the turn.
    pub(crate) fn joined_lock_owner(self, name: &[u8]) -> Result<Option<Arc<Owner<H>>>> {
        let Self::Turn(turn) = self else {
            return Ok(None);
        };
        match &turn.lock_owner {
            Some((owner, _)) if *owner.name == *name => Ok(Some(Arc::clone(owner))),
            _ => Err(Error::BadSeqId),
        }
    }

    /// The owner that an OPEN of this caller names. A 4.0 turn already belongs to that owner.
    pub fn open_owner(self, name: &'a [u8]) -> OpenOwner<'a, H> {
        match self {
            Self::Session(slot) => OpenOwner::Session(slot, name),
            Self::Turn(turn) => OpenOwner::Turn(turn),
        }
    }
}

impl<H: Host> Clone for Caller<'_, H> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<H: Host> Copy for Caller<'_, H> {}

impl<'a, H: Host> From<&'a Slot<H>> for Caller<'a, H> {
    fn from(slot: &'a Slot<H>) -> Self {
        Self::Session(slot)
    }
}

impl<'a, H: Host> From<&'a Turn<H>> for Caller<'a, H> {
    fn from(turn: &'a Turn<H>) -> Self {
        Self::Turn(turn)
    }
}

/// The owner for which a file is opened.
pub enum OpenOwner<'a, H: Host> {
    /// The owner of this name, in the slot's client.
    Session(&'a Slot<H>, &'a [u8]),
    /// The 4.0 owner whose turn this is.
    Turn(&'a Turn<H>),
}

impl<'a, H: Host> OpenOwner<'a, H> {
    pub(crate) fn caller(&self) -> Caller<'a, H> {
        match *self {
            Self::Session(slot, _) => Caller::Session(slot),
            Self::Turn(turn) => Caller::Turn(turn),
        }
    }
}
