//! Proof that a request has its place in its client's order, in any minor version.

use crate::client::Client;
use crate::sync::Arc;
use crate::{Host, Slot, Turn};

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
