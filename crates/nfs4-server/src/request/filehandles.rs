//! The current and saved filehandles (RFC 8881 section 16.2.3.1).

use nfs4_export::{AbsentFs, ExportCaller, Handle, Node};
use nfs4_state::{FileKey, StateId};
use nfs4_wire::Status;

use super::Outcome;
use crate::state::convert;

/// A filehandle, with the rights that its export gives the sender.
#[derive(Clone)]
pub(crate) struct CurrentFh {
    pub(crate) handle: Handle,
    pub(crate) caller: ExportCaller,
    /// The export requires another security flavour. The handle serves only for SECINFO, or for a
    /// lookup that leads into another export.
    pub(crate) needs_other_flavor: bool,
    node: Option<Node>,
    /// The current stateid, which goes with the handle (RFC 8881 section 16.2.3.1.2).
    stateid: Option<StateId>,
}

impl CurrentFh {
    /// The file, if it has been found already.
    pub(crate) fn node(&self) -> Option<&Node> {
        self.node.as_ref()
    }

    /// `None` lets the file be closed. The next operation that needs it finds it again.
    pub(crate) fn set_node(&mut self, node: Option<Node>) {
        self.node = node;
    }

    pub(crate) fn set_stateid(&mut self, stateid: StateId) {
        self.stateid = Some(stateid);
    }

    /// The absent file system, if the file lies under a referral.
    pub(crate) fn absent(&self) -> Option<&AbsentFs> {
        self.caller.presence.absent().map(AsRef::as_ref)
    }

    pub(crate) fn key(&self) -> FileKey {
        convert::file_key(self.node().map_or_else(|| self.handle.key(), Node::key))
    }

    /// Replaces the special stateid that stands for the current one. Its seqid becomes zero,
    /// because another request may have advanced the seqid (RFC 8881 section 8.2.3).
    pub(crate) fn stateid(&self, given: nfs4_wire::StateId, minor: u32) -> Outcome<StateId> {
        let mut stateid = self.exact_stateid(given, minor)?;
        if minor > 0 && convert::from_wire(given) == StateId::CURRENT {
            stateid.seqid = 0;
        }
        Ok(stateid)
    }

    /// Like [`Self::stateid`], but keeps the seqid: CLOSE and OPEN_DOWNGRADE must not undo an OPEN
    /// that they have not seen.
    pub(crate) fn exact_stateid(&self, given: nfs4_wire::StateId, minor: u32) -> Outcome<StateId> {
        match (convert::from_wire(given), self.stateid) {
            (given, _) if minor == 0 || given != StateId::CURRENT => Ok(given),
            (_, Some(current)) if current.other != StateId::ANONYMOUS.other => Ok(current),
            _ => Err(Status::BAD_STATEID.into()),
        }
    }
}

#[derive(Default)]
pub(crate) struct Filehandles {
    current: Option<CurrentFh>,
    /// Boxed, since few requests have one.
    saved: Option<Box<CurrentFh>>,
}

impl Filehandles {
    pub(crate) fn current(&self) -> Outcome<&CurrentFh> {
        Ok(self.current.as_ref().ok_or(Status::NOFILEHANDLE)?)
    }

    pub(crate) fn saved(&self) -> Outcome<&CurrentFh> {
        Ok(self.saved.as_deref().ok_or(Status::NOFILEHANDLE)?)
    }

    pub(crate) fn try_current(&self) -> Option<&CurrentFh> {
        self.current.as_ref()
    }

    pub(crate) fn both_mut(&mut self) -> impl Iterator<Item = &mut CurrentFh> {
        self.current.iter_mut().chain(self.saved.as_deref_mut())
    }

    pub(crate) fn update_current(&mut self, update: impl FnOnce(&mut CurrentFh)) {
        if let Some(current) = &mut self.current {
            update(current);
        }
    }

    #[inline]
    pub(crate) fn set_current(&mut self, handle: Handle, caller: ExportCaller, wrong_flavor: bool) {
        self.current = Some(CurrentFh {
            handle,
            caller,
            needs_other_flavor: wrong_flavor,
            node: None,
            stateid: None,
        });
    }

    pub(crate) fn clear_current(&mut self) {
        self.current = None;
    }

    /// Makes a file of the same export the current file.
    pub(crate) fn set_current_node(&mut self, node: Node) {
        if let Some(current) = &mut self.current {
            current.handle = node.handle().clone();
            current.node = Some(node);
            current.stateid = None;
        }
    }

    pub(crate) fn save(&mut self) -> Outcome {
        self.saved = Some(Box::new(self.current()?.clone()));
        Ok(())
    }

    pub(crate) fn restore(&mut self) -> Outcome {
        self.current = Some(self.saved()?.clone());
        Ok(())
    }
}
