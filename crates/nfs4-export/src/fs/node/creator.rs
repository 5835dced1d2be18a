//! Who has an owner's rights to a file: its owner, or the caller who made it under the server's uid.

use super::Node;
use crate::credentials::ExportCaller;
use parking_lot::Mutex;
use rustix::fs::Statx;
use std::sync::{Arc, Weak};

/// The uid that made the file, if the file's owner does not show it, and the token for its rights.
#[derive(Default)]
pub(crate) struct Creator(Mutex<(u32, Weak<()>)>);

impl Node {
    pub(crate) fn note_creator(&self, caller: &ExportCaller) -> Option<Arc<()>> {
        let token = caller.creates_under_other_uid().then(Arc::default)?;
        *self.0.creator.0.lock() = (caller.uid(), Arc::downgrade(&token));
        Some(token)
    }

    /// A caller who made the file under the server's uid has an owner's rights while such a token
    /// exists. The file looks like the server's own, so only the creator's opens and delegations may
    /// keep one.
    pub fn creator_token(&self, caller: &ExportCaller) -> Option<Arc<()>> {
        if !caller.creates_under_other_uid() {
            return None;
        }
        let (uid, token) = &*self.0.creator.0.lock();
        (*uid == caller.uid()).then(|| token.upgrade())?
    }
}

impl ExportCaller {
    /// Whether the caller has an owner's rights to a file, as far as its attributes tell.
    pub(crate) fn owns(&self, node: &Node, status: &Statx) -> bool {
        self.has_uid(status.stx_uid) || self.is_creator_of(node)
    }

    /// Like [`Self::owns`], for a decision that the kernel will not confirm.
    pub(crate) fn surely_owns(&self, node: &Node, status: &Statx) -> bool {
        self.surely_has_uid(status.stx_uid) || self.is_creator_of(node)
    }

    pub(crate) fn is_creator_of(&self, node: &Node) -> bool {
        node.creator_token(self).is_some()
    }
}
